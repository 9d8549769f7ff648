"""An encoder and a decoder, both LSTMs, learn to sort digits. The decoder attends to the encoder's outputs."""

import pentad as pt
from pentad import nn, optim

LENGTH, START = 6, 10  # The decoder's first input is the token START.


class Sorter(nn.Module):
    def __init__(self, width=64):
        self.embedding = nn.Embedding(START + 1, width)
        self.encoder = nn.LSTM(width, width // 2, batch_first=True, bidirectional=True)
        self.decoder = nn.LSTM(width, width, batch_first=True)
        self.attention = nn.MultiheadAttention(width, 4, batch_first=True)
        self.head = nn.Linear(2 * width, 10)

    def forward(self, digits, written):
        """The logits of each next digit, given those that are written before it."""
        memory, _ = self.encoder(self.embedding(digits))
        states, _ = self.decoder(self.embedding(written))
        context, _ = self.attention(states, memory, memory)
        return self.head(pt.concat([states, context], axis=-1))


def after_start(digits):
    return pt.concat([pt.full((len(digits), 1), START), digits[:, :-1]], axis=1)


def make_step(model, steps):
    optimizer = optim.Adam(model, 0.01, schedule=optim.cosine_schedule(steps))

    @pt.jit
    def step(digits):
        answer = pt.sort(digits)
        loss, gradients = pt.value_and_grad(
            lambda m: nn.functional.cross_entropy(m(digits, after_start(answer)).mT, answer)
        )(model)
        optimizer.update(optim.clip_grad_norm(gradients, 1.0)[0])
        return loss

    return step


def main(steps=250):
    pt.random.seed(0)
    model = Sorter()
    step = make_step(model, steps)
    for number in range(1, steps + 1):
        loss = step(pt.random.integers(0, 10, (64, LENGTH)))
        if number % 50 == 0:
            print(f"step {number} loss {loss:.4f}")

    # The model now reads its own output. Each pass settles one more digit.
    digits, written = pt.random.integers(0, 10, (1000, LENGTH)), pt.zeros((1000, LENGTH), dtype=pt.int64)
    write = pt.jit(lambda written: pt.argmax(model(digits, after_start(written)), axis=-1))
    for _ in range(LENGTH):
        written = write(written)
    right = float(pt.mean(pt.all(written == pt.sort(digits), axis=1)))
    print(f"{digits[0].numpy()} becomes {written[0].numpy()}. {right:.1%} of new sequences are sorted without a fault.")
    return right


if __name__ == "__main__":
    main()
