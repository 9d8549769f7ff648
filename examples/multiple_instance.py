"""Multiple-instance learning: a label says only whether a bag holds a key instance. Attention learns which it is."""

import pentad as pt
from pentad import nn, optim

BAG, FEATURES = 12, 16


class AttentionPool(nn.Module):
    def __init__(self, width=32):
        self.describe = nn.Sequential(nn.Linear(FEATURES, width), nn.ReLU())
        self.score, self.judge = nn.Linear(width, 1, bias=False), nn.Linear(width, 1)

    def forward(self, bags):
        """Each bag's logit, and each instance's share of the attention."""
        instances = self.describe(bags)
        shares = nn.functional.softmax(self.score(instances), 1)
        return self.judge(pt.sum(shares * instances, axis=1))[:, 0], shares[..., 0]


def samples(count):
    """Half of the bags have one instance whose features are shifted. Only the test sees its place."""
    labels, places = pt.random.uniform(count) < 0.5, pt.random.integers(0, BAG, count)
    is_key = labels[:, None] & (pt.arange(BAG) == places[:, None])
    return pt.random.normal((count, BAG, FEATURES)) + pt.where(is_key[..., None], 1.5, 0.0), labels, places


def main(steps=500):
    pt.random.seed(0)
    model = AttentionPool()
    optimizer = optim.Adam(model, 0.01, schedule=optim.cosine_schedule(steps))

    @pt.jit
    def step():
        bags, labels, _ = samples(64)
        optimizer.update(pt.grad(lambda m: nn.functional.binary_cross_entropy_with_logits(m(bags)[0], labels))(model))

    for _ in range(steps):
        step()
    bags, labels, places = samples(2000)
    logits, shares = model(bags)
    right = float(pt.mean((logits > 0) == labels))
    found = float(pt.sum(labels & (pt.argmax(shares, axis=1) == places)) / pt.sum(labels))
    print(f"{right:.1%} of the bags are judged rightly. Attention finds the key instance in {found:.1%}.")
    return right, found


if __name__ == "__main__":
    main()
