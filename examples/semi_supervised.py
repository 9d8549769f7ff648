"""Semi-supervised learning: with two labels for each class, a model also learns from its own guesses for the rest."""

import pentad as pt
from pentad import nn, optim
from pentad.nn import functional as F

CLASSES, FEATURES = 4, 64


def train(labelled, labels, unlabelled, guess_weight, steps=400):
    model = nn.Sequential(nn.Linear(FEATURES, 64), nn.ReLU(), nn.Linear(64, CLASSES))
    optimizer = optim.Adam(model, 0.003)

    def loss(model, x):
        beliefs = F.softmax(model(x), -1)
        # A guess for the clean sample becomes the label of a noisy copy, so borders move to where data is thin.
        guessed = F.cross_entropy(model(x + pt.random.normal(x.shape)), pt.argmax(beliefs, axis=-1))
        # Guessing one class for everything would satisfy that, so the classes are also kept equally common.
        uneven = -pt.mean(pt.log(pt.mean(beliefs, axis=0)))
        return F.cross_entropy(model(labelled), labels) + guess_weight * (guessed + 3 * uneven)

    @pt.jit
    def step():
        optimizer.update(pt.grad(loss)(model, unlabelled[pt.random.integers(0, len(unlabelled), 128)]))

    for _ in range(steps):
        step()
    return model


def main():
    pt.random.seed(0)
    centres = 0.5 * pt.random.normal((CLASSES, FEATURES))

    def samples(count):
        labels = pt.arange(count) % CLASSES
        return centres[labels] + pt.random.normal((count, FEATURES)), labels

    few, (unlabelled, _), (x, truth) = samples(2 * CLASSES), samples(4000), samples(2000)
    models = [train(*few, unlabelled, guess_weight) for guess_weight in (0.0, 0.1)]
    alone, helped = (float(pt.mean(pt.argmax(model(x), axis=-1) == truth)) for model in models)
    print(f"From 8 labels, {alone:.1%} are right. With 4,000 unlabelled samples too, {helped:.1%}.")
    return alone, helped


if __name__ == "__main__":
    main()
