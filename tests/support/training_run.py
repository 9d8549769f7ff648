"""A run of training with every kind of state, which saves after each batch and resumes by itself.

As a script it takes a path and a number of batches, and prints the number of each batch before it saves it.
"""

import sys
from pathlib import Path

import pentad as pt
from pentad import nn, optim


class Run:
    def __init__(self, width=4, kind=optim.AdamW):
        self.model = nn.Sequential(nn.Linear(4, width), nn.BatchNorm1d(width), nn.Dropout(0.2), nn.Linear(width, 4))
        groups, schedule = [{"params": "1", "lr": 0.03}], optim.cosine_schedule(50)
        self.optimizer = kind(self.model, 0.01, param_groups=groups, schedule=schedule)
        self.scaler = optim.GradScaler(init_scale=2.0**18, growth_interval=3)
        self.total = optim.GradientAccumulator(self.model)
        self.parts = {"model": self.model, "optimizer": self.optimizer, "scaler": self.scaler, "total": self.total}

    @pt.jit
    @pt.autocast(pt.float16)
    def _add(self):
        x = pt.random.normal((16, 4))
        self.total.add(self.scaler.value_and_grad(lambda m: nn.functional.mse_loss(m(x), x))(self.model)[1])

    @pt.jit
    def _step(self):
        self.scaler.update(self.optimizer, self.total.take())

    def batch(self, number):
        self._add()
        if number % 2:
            self._step()
        if number == 5:
            self.optimizer.lr /= 2

    def bits(self):
        return {(n, key): x.numpy().tobytes() for n, part in self.parts.items() for key, x in part.state_dict().items()}


def train(path, batches):
    pt.random.seed(7)
    run = Run()
    done = pt.load_checkpoint(path, **run.parts)["done"] if Path(path).exists() else 0
    for number in range(done, batches):
        run.batch(number)
        print(number, flush=True)
        pt.save_checkpoint(path, **run.parts, done=number + 1, ballast=pt.zeros(1 << 20))  # Which makes saving slow.
    return run


if __name__ == "__main__":
    train(sys.argv[1], int(sys.argv[2]))
