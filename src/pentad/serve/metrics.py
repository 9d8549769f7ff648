"""What `/metrics` reports. Each has the label `model`."""

from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram, ProcessCollector


class Metrics:
    def __init__(self) -> None:
        self.registry = registry = CollectorRegistry()
        ProcessCollector(registry=registry)
        self.requests = Counter("pentad_requests", "Inference requests.", ["model", "status"], registry=registry)
        self.held = Gauge("pentad_requests_held", "Accepted, and not answered yet.", ["model"], registry=registry)
        self.seconds = Histogram("pentad_request_seconds", "From arrival to reply.", ["model"], registry=registry)
        self.batch_seconds = Histogram("pentad_batch_seconds", "The model's run.", ["model"], registry=registry)
        self.batch_requests = Histogram(
            "pentad_batch_requests", "In a batch.", ["model"], registry=registry, buckets=[2**i for i in range(9)]
        )
