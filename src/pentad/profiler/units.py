"""Numbers as people read them."""

_MARKS = {"exact": "", "about": "~", "at least": "≥"}


def scaled(number: float, unit: str, bound: str = "exact") -> str:
    """Such as "1.50 GB". At least nothing is "unknown"."""
    if bound == "at least" and not number:
        return "unknown"
    steps = [*((1e3**power, prefix) for power, prefix in zip(range(5, -1, -1), [*"PTGMk", ""], strict=True))]
    steps += [(1e-3, "m"), (1e-6, "µ"), (1e-9, "n")] * (unit == "s")
    size, prefix = next((step for step in steps if number >= 0.9995 * step[0]), (1, ""))
    digits = f"{number / size:#.3g}".rstrip(".") if prefix or number % 1 else f"{number:.0f}"
    return f"{_MARKS[bound]}{digits} {prefix}{unit}"
