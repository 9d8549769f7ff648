"""`pentad serve`: ONNX models over HTTP, in the KServe v2 protocol. Internal. docs/serving.md is the guide.

protocol  requests and replies, as JSON or with binary tensors
model     a loaded model: its metadata, its warm-up, and whether its requests may share a batch
batcher   gathers waiting requests into batches
metrics   what Prometheus reads
server    the routes, the limits, and starting and stopping
"""
