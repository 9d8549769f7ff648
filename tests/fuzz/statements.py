"""Random statements without bodies. Each method gives the text of one, or raises `ValueError` if none fits."""

import math

import numpy as np

from fuzz.balls import BOOL, is_float
from fuzz.scope import FLOATS, INTEGERS, MOST_ELEMENTS, Name, Scope

_UNARY = ("tanh({})", "sin({})", "cos({})", "erf({})", "atan({})", "exp(-abs({}))", "expm1({} / 4)", "log1p(abs({}))")
_UNARY += ("log(abs({}) + 0.5)", "sqrt(abs({}) + 0.25)")
_NORMS = ("backward", "backward", "ortho", "forward")


class Statements(Scope):
    def unary(self):
        if self.chance(0.4):
            x = self.operand(lambda x: x.dtype != BOOL)
            forms = [
                "-{}",
                "abs({})",
                "pt.square({})",
                "{} ** 3",
                "pt.sign({})",
                "pt.clip({}, 0, 1)",
                "pt.stop_gradient({})",
            ]
            return self.pick(forms).format(x)
        forms = [*("pt." + form for form in _UNARY), "pt.floor({})", "pt.ceil({})", "pt.round({})"]
        return self.pick([*forms, "F.relu({})", "F.relu({})", "F.gelu({})", "F.silu({})", "F.sigmoid({})"]).format(
            self.floating()
        )

    def binary(self):
        x = self.operand(lambda x: x.dtype != BOOL)
        operands = [x, self.number(x) if self.chance(0.25) else self.partner(x.shape)][:: self.pick([1, -1])]
        forms = ["{} + {}", "{} - {}", "{} * {}"] * 3 + ["{} / {}", "{} / (abs({}) + 1)"]
        return self.pick([*forms, "pt.maximum({}, {})", "pt.minimum({}, {})"]).format(*operands)

    def comparison(self, x):
        other = self.pick([0, 1]) if self.chance(0.5) else self.partner(x.shape)
        return f"{x} {self.pick(['<', '<=', '>', '>=', '==', '!='])} {other}"

    def choose(self):
        x = self.operand()
        if self.chance(0.2):
            return self.comparison(x)
        sides = [x, self.number(x) if self.chance(0.3) else self.partner(x.shape)][:: self.pick([1, -1])]
        return f"pt.where({self.comparison(x)}, {sides[0]}, {sides[1]})"

    def convert(self):
        return f"pt.astype({self.operand()}, pt.{self.pick([*FLOATS, *FLOATS, *INTEGERS, 'bool'])})"

    def integral(self):
        x = self.operand(lambda x: not is_float(x.dtype))
        if self.chance(0.2):
            return f"{x} {self.pick(['<<', '>>'])} {self.pick([0, 1, 3, 7])}"
        other = self.pick([3, 7]) if self.chance(0.3) else self.partner(x.shape)
        return f"{x} {self.pick(['//', '%', '&', '|', '^'])} {other}"

    def alias(self):
        """An argument that shares its memory with another."""
        x = self.operand(lambda x: x in self.graph.inputs)
        return self.argument(self.pick([f"pt.asarray({x})", f"pt.flip({x})", f"{x}[..., ::-1]", f"{x}[1:]"])) + " + 1"

    def constant(self):
        x = self.operand()
        count = f"pt.astype(pt.arange({self.size()}) % 5, pt.{x.dtype})"
        return self.pick([count, f"pt.full({x.shape}, {self.pick([0, 1])}, dtype=pt.{x.dtype})"])

    def reduce(self):
        x = self.operand(lambda x: x.ndim)
        name = self.pick(["sum"] * 5 + ["mean", "mean", "max", "max", "min", "any"] + ["var"] * is_float(x.dtype))
        axes = self.pick([self.axis(x)] * 3 + [None, tuple({self.axis(x), self.axis(x)})])
        return f"pt.{name}({x}, axis={axes}, keepdims={self.chance(0.7)})"

    def normalize(self):
        x = self.floating(1)
        if self.chance(0.6):
            return f"F.{self.pick(['softmax', 'softmax', 'log_softmax'])}({x}, {self.axis(x)})"
        row = x.shape[-1:]
        if self.chance(0.5):
            return f"F.rms_norm({x}, {row}, {self.input(row, x.dtype)}, 0.125)"
        return f"F.layer_norm({x}, {row}, {self.input(row, x.dtype)}, {self.input(row, x.dtype)}, 0.125)"

    def order(self):
        x = self.operand(lambda x: x.ndim and x.dtype != BOOL)
        name = self.pick(["cumulative_sum", "cumulative_sum", "argmax", "argmax", "sort", "argsort"])
        return f"pt.{name}({x}, axis={self.axis(x)})"

    def key(self, x):
        parts = []
        for size in x.shape:
            slices = [":", ":", ":", "::-1", "1:", ":-1", "::2", ":1", "-2::-3", f"{size // 2}:"]
            parts.append(self.pick(slices + ["0", "-1", str(size // 2)] * (size > 0)))
        for axis in {self.axis(x) for _ in range(self.pick([0, 0, 0, 0, 1, 1, 2]) if x.size else 0)}:
            size, count = x.shape[axis], self.graph.sizes[-1]
            places = [str([self.pick(range(-size, size)) for _ in range(min(count, 7))])]
            length = min(self.size(), MOST_ELEMENTS * size // x.size + 1)
            places += [f"pt.arange({length}) * {self.pick([1, 3, 7])} % {size}"]
            places += [f"pt.astype({y}, pt.int64) % {size}" for y in self.names if y.ndim < 2 and y.size < 99][-1:]
            parts[axis] = self.pick(places)
        if self.chance(0.1):
            parts.insert(self.pick(range(len(parts) + 1)), "None")
        return ", ".join(parts) or "..."

    def view(self):
        x, order = self.operand(), self.graph.random.sample
        shapes = [(x.size,), x.shape[::-1], (*x.shape, 1), (*x.shape[:1], -1), (-1, *x.shape[-1:]), (-1, 2), (2, -1)]
        wider = tuple(self.size() if n == 1 else n for n in (1, *x.shape)[self.pick([0, 1]) :])
        if math.prod(wider) > MOST_ELEMENTS:
            wider = x.shape
        forms = [
            *[lambda: f"{x}[{self.key(x)}]"] * 6,
            *[lambda: f"pt.permute_dims({x}, {tuple(order(range(x.ndim), x.ndim))})"] * 3,
            *[lambda: f"pt.reshape({x}, {self.pick(shapes)})"] * 3,
            *[lambda: f"pt.broadcast_to({x}, {wider})"] * 2,
            lambda: f"pt.flip({x}, axis={self.axis(x)})",
            lambda: f"pt.roll({x}, {self.pick([1, -2, 9])}, axis={self.axis(x)})",
            lambda: f"pt.tril({x}, k={self.pick([0, 1, -1])})" if x.ndim > 1 else f"pt.tile({x}, (2, 2))",
            lambda: f"pt.pad({x}, {[(self.pick([0, 1, 3]), self.pick([0, 2])) for _ in x.shape] or 0})",
            lambda: self.shuffled(x, self.axis(x)),
        ]
        return self.pick(forms)()

    def shuffled(self, x, axis):
        return f"pt.take_along_axis({x}, pt.argsort({self.input(x.shape, 'int8')}, axis={axis}), axis={axis})"

    def join(self):
        x = self.operand()
        axis, stacks = self.axis(x), self.chance(0.3)

        def rest(y):
            return y.shape if stacks else (y.ndim, y.shape[:axis], y.shape[axis + 1 :])

        others = [self.operand(lambda y: rest(y) == rest(x) and y.dtype == x.dtype) for _ in range(self.pick([0, 1]))]
        pieces = [x, *others, self.pick([y for y in self.names if rest(y) == rest(x)])][:: self.pick([1, -1])]
        return f"pt.{'stack' if stacks else 'concat'}([{', '.join(pieces)}], axis={axis})"

    def product(self):
        x = self.operand(lambda x: x.ndim and x.dtype != BOOL)
        if x.ndim > 1 and self.chance(0.3):
            x = Name(f"{x}.mT", self.value(f"{x}.mT"))
        depth, columns, dtype = x.shape[-1], self.size(), x.dtype if self.chance(0.9) else None
        if x.size // max(depth, 1) * columns > MOST_ELEMENTS:
            raise ValueError
        if is_float(x.dtype) and self.chance(0.15):
            return f"F.linear({x}, {self.input((columns, depth), x.dtype)}, {self.input((columns,), x.dtype)})"
        known = [(y, y.shape) for y in self.names] + [(f"{y}.mT", y.shape[:-2] + y.shape[:-3:-1]) for y in self.names]
        known = [y for y, shape in known if len(shape) > 1 and shape[-2] == depth and shape[-1] * x.size < 3e7]
        known = [y for y in known if self.value(y).size * x.size <= MOST_ELEMENTS * depth**2]
        if known and self.chance(0.6):
            return f"{x} @ {self.pick(known)}"
        shape = self.pick([(depth, columns)] * 3 + [(*x.shape[:-2], depth, columns), (depth,)])
        return f"{x} @ {self.input(shape, dtype)}"

    def contract(self):
        if self.graph.kind == "infinite":  # Whether a sum comes before the product then decides between inf and NaN.
            raise ValueError
        x = self.operand(lambda x: 0 < x.ndim < 4 and x.size < 9000 and x.dtype.itemsize > 2)
        sizes = dict(zip("ijk", x.shape, strict=False)) | {"n": min(self.size(), 17)}
        first = "ijk"[: x.ndim]
        second, kept = ("".join(self.graph.random.sample(list(sizes), self.pick(range(len(sizes))) + 1)) for _ in "ab")
        kept = "".join(letter for letter in kept[self.pick([0, 1]) :] if letter in first + second)
        return f"pt.einsum('{first},{second}->{kept}', {x}, {self.input(map(sizes.get, second), x.dtype)})"

    def loss(self):
        x = self.operand(lambda x: x.ndim == 2 and x.size and is_float(x.dtype))
        labels = f"{self.input(x.shape[:1], 'int64')} % {x.shape[1]}"
        return f"F.cross_entropy({x}, {labels}, reduction={self.pick(['mean', 'none'])!r})"

    def convolve(self):
        x = self.floating(2)
        if not self.graph.is_finite or not 0 < x.size < 60_000:
            raise ValueError
        shape = (-1, *(1, *x.shape)[-3:]) if x.ndim > 2 or self.chance(0.3) else (1, *x.shape, 1)
        image, channels = f"pt.reshape({x}, {shape})", shape[1]
        size, stride, padding = self.pick([1, 2, 3, 3, 3]), self.pick([1, 1, 2]), self.pick([0, 1, 1])
        if self.chance(0.1):
            return f"F.max_pool2d({image}, {size}, {stride})"
        if self.chance(0.1):
            return f"F.avg_pool2d({image}, {size}, {stride}, {min(padding, size // 2)})"
        groups = self.pick([1, 1, channels, math.gcd(channels, 2)])
        filters = groups * (min(self.size(), 64) if groups < 3 else self.pick([1, 2]))
        weight = self.input((filters, channels // groups, size, size), x.dtype)
        return f"F.conv2d({image}, {weight}, stride={stride}, padding={padding}, groups={groups})"

    def attend(self):
        x = self.floating(2)
        shape = (*x.shape[:-2], self.size(), x.shape[-1])
        if not self.graph.is_finite or not 0 < x.size // max(x.shape[-1], 1) * shape[-2] < MOST_ELEMENTS:
            raise ValueError
        keys, values = (x if self.chance(0.3) and shape == x.shape else self.input(shape, x.dtype) for _ in "kv")
        return f"F.scaled_dot_product_attention({x}, {keys}, {values}, is_causal={self.chance(0.5)})"

    def complex(self):
        """A few complex steps between real tensors."""
        x = self.floating(1)
        if not (self.graph.is_finite and 0 < x.size < 60_000):
            raise ValueError
        dtype = "float64" if x.dtype == "float64" else "float32"

        def wide(y):
            return f"pt.astype({y}, pt.{dtype})"

        def joined(y, other):
            return f"(1j * {wide(y)} + {wide(other)})"

        def new(shape):
            return joined(self.input(shape, dtype), self.input(shape, dtype))

        def transformed(text, names):
            y = self.value(text)
            if not 0 < (length := y.shape[axis := self.axis(y)]) < 600:
                raise ValueError
            n, norm = self.pick([None, None, length + 3, max(min(self.size(), 600), 1)]), self.pick(_NORMS)
            return f"pt.fft.{self.pick(names)}({text}, n={n}, axis={axis}, norm={norm!r})"

        steps = [
            *[lambda: transformed(z, ["fft", "ifft"])] * 3,
            lambda: f"({z} {self.pick('+-**')} {self.pick([wide(self.partner(y.shape)), new(y.shape), 0.5 - 1j])})",
            lambda: f"({z} @ {new((y.shape[-1], min(self.size(), 64)))})",
            lambda: f"{z}[{self.key(y)}]",
            lambda: f"pt.{self.pick(['conj', 'exp'])}({z})",
            lambda: f"pt.{self.pick(['sum', 'cumulative_sum', 'flip'])}({z}, axis={self.axis(y)})",
            lambda: f"pt.reshape(pt.permute_dims({z}, {tuple(range(y.ndim))[::-1]}), {y.shape})",
            lambda: f"pt.concat([{z}, {new(y.shape)}], axis={self.axis(y)})",
        ]
        z = transformed(wide(x), ["rfft", "ihfft", "fft"]) if self.chance(0.4) else joined(x, self.partner(x.shape))
        for _ in range(self.pick([0, 1, 1, 2, 3])):
            if not 0 < (y := self.value(z)).size < 60_000 or not y.ndim:
                break
            z = self.pick(steps)()
        return transformed(z, ["irfft", "hfft"]) if self.chance(0.25) else f"pt.{self.pick(['real', 'imag'])}({z})"

    def assign(self):
        x = self.operand(lambda x: x in self.writable)
        if self.chance(0.1):
            return f"{x}[{x} > 0] = {self.pick([0, 1])}"
        if x.ndim and self.chance(0.15):  # Source and destination overlap.
            new, old = self.pick([("1:", ":-1"), (":-1", "1:"), ("1:", ":0:-1")])
            return "{0}[{1}{2}] = {0}[{1}{3}]".format(x, ":, " * self.axis(x), new, old)
        key = self.pick(["...", self.key(x), self.key(x), self.key(x)])
        target = x if key == "..." and x in self.locals and self.chance(0.7) else f"{x}[{key}]"
        part, y = self.value(target), self.operand()
        own = [f"{y}[{key}]", f"{y}[{self.key(y)}]", f"pt.flip({x}[{key}])", self.partner(part.shape)]
        new = self.pick(own)
        if np.broadcast_shapes((found := self.value(new)).shape, part.shape) != part.shape:
            raise ValueError
        new = new if found.dtype == x.dtype else f"pt.astype({new}, pt.{x.dtype})"
        signs = ["+=", "*=", "-="] * (x.dtype != BOOL) + ["="] * 5 * (target != x)
        return f"{target} {self.pick(signs)} {self.pick([new] * 5 + [1] * (x.dtype != BOOL))}"
