"""A small convolutional network that learns handwritten digits. `pentad demo` runs it. Internal."""

from collections.abc import Iterator
from importlib import resources

import numpy as np

import pentad as pt
from pentad import nn, optim
from pentad.runtime.device import Device

EPOCHS, BATCH, HELD_OUT = 20, 32, 357  # Of 1,797 images, that leaves 45 whole batches.


class Digits:
    def __init__(self, device: Device, seed: int = 0) -> None:
        with resources.files(__name__).joinpath("digits.csv").open() as file:
            rows = np.loadtxt(file, delimiter=",", dtype=np.int64)
        self.rng, self.device = np.random.default_rng(seed), device
        rows = self.rng.permutation(rows)
        images = pt.asarray(rows[:, :64].reshape(-1, 1, 8, 8), dtype=pt.float32, device=device) / 16
        labels = pt.asarray(rows[:, 64], device=device)
        self.held_out = images[:HELD_OUT], labels[:HELD_OUT]
        self.training = images[HELD_OUT:], labels[HELD_OUT:]
        self.steps = EPOCHS * (len(self.training[1]) // BATCH)

        pt.random.seed(seed)
        self.model = nn.Sequential(
            nn.Conv2d(1, 32, 3, padding=1, device=device),
            nn.ReLU(),
            nn.Conv2d(32, 64, 3, padding=1, device=device),
            nn.ReLU(),
            nn.MaxPool2d(2),
            nn.Flatten(),
            nn.Dropout(0.25),
            nn.Linear(64 * 4 * 4, 10, device=device),
        )

    def train(self) -> Iterator[pt.Tensor]:
        """Takes `steps` steps, and yields each one's loss."""
        (images, labels), optimizer = self.training, optim.AdamW(self.model)

        @pt.jit
        def step(chosen: pt.Tensor) -> pt.Tensor:
            x, y = images[chosen], labels[chosen]
            loss, gradients = pt.value_and_grad(lambda m: nn.functional.cross_entropy(m(x), y))(self.model)
            optimizer.update(gradients)
            return loss

        batches = (batch for _ in range(EPOCHS) for batch in self.rng.permutation(len(labels)).reshape(-1, BATCH))
        for done, batch in enumerate(batches):
            optimizer.lr = 4e-3 * (1 - done / self.steps)
            yield step(pt.asarray(batch, device=self.device))

    def count_correct(self) -> int:
        """Of the held-out images."""
        self.model.eval()
        return int(pt.jit(lambda x, y: pt.sum(pt.argmax(self.model(x), axis=1) == y))(*self.held_out))
