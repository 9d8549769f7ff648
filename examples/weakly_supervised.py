"""Weak supervision: nobody labels the data. A few rough rules vote, and a model that learns from them beats them."""

import pentad as pt
from pentad import nn, optim

FEATURES, RULES = 24, 5


def samples(count):
    """Each feature leans a little towards the true class, which only the test sees."""
    truth = pt.random.uniform(count) < 0.5
    return pt.random.normal((count, FEATURES)) + pt.where(truth[:, None], 0.5, -0.5), truth


def votes(x):
    """Each rule reads one feature. It says 1 or -1, or abstains with 0."""
    return pt.sum(pt.where(abs(x[:, :RULES]) > 0.5, pt.sign(x[:, :RULES]), 0), axis=1)


def main(steps=500):
    pt.random.seed(0)
    # Without dropout on its input, the model would only learn the rules. With it, it needs the other features too.
    model = nn.Sequential(nn.Dropout(0.8), nn.Linear(FEATURES, 1), nn.Flatten(0))
    optimizer = optim.Adam(model, 0.01, schedule=optim.cosine_schedule(steps))

    @pt.jit
    def step():
        x, _ = samples(256)
        belief = nn.functional.sigmoid(votes(x))  # A soft label, which is surer where more rules agree.
        optimizer.update(pt.grad(lambda m: nn.functional.binary_cross_entropy_with_logits(m(x), belief))(model))

    for _ in range(steps):
        step()
    x, truth = samples(5000)
    by_rules, by_model = (float(pt.mean((scores > 0) == truth)) for scores in (votes(x), model.eval()(x)))
    print(f"The rules' vote is right for {by_rules:.1%}, and the model that learned from it for {by_model:.1%}.")
    return by_rules, by_model


if __name__ == "__main__":
    main()
