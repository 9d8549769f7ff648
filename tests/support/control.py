"""The meaning of `cond`, `while_loop` and `scan`: Python's own control flow, on another namespace's arrays."""


class Python:
    def __init__(self, namespace):
        self._namespace = namespace

    def __getattr__(self, name):
        return getattr(self._namespace, name)

    def cond(self, pred, then, otherwise, *operands):
        return (then if pred else otherwise)(*operands)

    def while_loop(self, test, body, value):
        while test(value):
            value = body(value)
        return value

    def scan(self, f, carry, xs, reverse=False, unroll=1):
        ys = [None] * len(xs)
        for i in range(len(xs))[:: -1 if reverse else 1]:
            carry, ys[i] = f(carry, xs[i])
        return carry, self.stack(ys)
