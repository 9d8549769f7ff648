"""A parameter server, built from `send` and `recv`.

    mpiexec -n 3 python examples/parameter_server.py

Rank 0 has the optimizer, and serves the others in turn: it takes a worker's gradients, makes a step, and answers with
the new weights. No worker waits for another's batch, and in return its gradients are a few steps old when they count.
"""

import pentad as pt
from pentad import nn, optim, parallel

SERVER = 0


def send(group, tensors, to):
    for x in tensors:
        group.send(x, to)


def serve(model, group, steps):
    optimizer, workers = optim.Adam(model, 0.01, schedule=optim.cosine_schedule(steps)), range(1, group.size)

    @pt.jit
    def answer(worker):
        optimizer.update({name: group.recv(x.shape, worker) for name, x in model.named_parameters()})
        send(group, model.parameters(), worker)

    for step in range(steps):
        answer(workers[step % len(workers)])


def work(model, group, steps, loss):
    @pt.jit
    def ask():
        send(group, pt.grad(loss)(model).values(), SERVER)
        for x in model.parameters():
            x[...] = group.recv(x.shape, SERVER)

    pt.random.seed(group.rank)  # Each worker has data of its own.
    for _ in range(group.rank - 1, steps, group.size - 1):
        ask()


def main(steps=400):
    group = parallel.Mesh().world
    if group.size < 2:
        raise SystemExit("A server needs workers. Start this with mpiexec -n 3.")
    pt.random.seed(0)
    model = nn.Sequential(nn.Linear(2, 32), nn.ReLU(), nn.Linear(32, 1))

    def loss(model):
        x = pt.random.normal((128, 2))
        return nn.functional.mse_loss(model(x), x[:, :1] * x[:, 1:])  # Of variance 1.

    if group.rank != SERVER:
        return work(model, group, steps, loss)
    serve(model, group, steps)
    explained = 1 - float(pt.jit(loss)(model))
    print(f"After {steps} steps from {group.size - 1} workers, the model explains {explained:.1%} of a product.")
    return explained


if __name__ == "__main__":
    main()
