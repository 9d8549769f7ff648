"""Unsupervised learning: an autoencoder finds the two hidden coordinates of points that lie on a curved sheet."""

import pentad as pt
from pentad import nn, optim


def main(steps=1500):
    pt.random.seed(0)
    waves = 1.5 * pt.random.normal((2, 16))

    def points(count):
        return pt.sin((2 * pt.random.uniform((count, 2)) - 1) @ waves)

    encoder = nn.Sequential(nn.Linear(16, 64), nn.SiLU(), nn.Linear(64, 2))
    decoder = nn.Sequential(nn.Linear(2, 64), nn.SiLU(), nn.Linear(64, 16))
    model = nn.Sequential(encoder, decoder)
    optimizer = optim.Adam(model, 0.02, schedule=optim.cosine_schedule(steps))

    @pt.jit
    def step():
        x = points(128)
        optimizer.update(pt.grad(lambda m: nn.functional.mse_loss(m(x), x))(model))  # The input is its own target.

    for _ in range(steps):
        step()
    x = points(2000)
    kept = 1 - float(nn.functional.mse_loss(model(x), x) / pt.mean(pt.var(x, axis=0)))
    print(f"Two numbers keep {kept:.1%} of the variance of 16.")
    return kept, x


if __name__ == "__main__":
    main()
