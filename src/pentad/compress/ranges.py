"""The range that int8 should cover. One pass over the samples finds a tensor's ends, and a second fills a histogram."""

from collections.abc import Iterator
from enum import StrEnum

import numpy as np

from pentad.compress.samples import Samples
from pentad.onnx.graph import HostArray
from pentad.onnx.session import Session

_BINS, _LEVELS, _TAIL = 2048, 256, 1e-5


class Calibration(StrEnum):
    minmax = "minmax"
    percentile = "percentile"
    entropy = "entropy"


class Histogram:
    """Of the finite elements that are not zero. Zero is always exact, and after a ReLU it would drown the rest."""

    def __init__(self) -> None:
        self.low = self.high = 0.0
        self.counts = np.zeros(_BINS)

    @property
    def edges(self) -> HostArray:
        return np.linspace(self.low, self.high, _BINS + 1)

    def chosen(self, method: Calibration) -> tuple[float, float]:
        first, last = 0, _BINS
        if method is Calibration.percentile and self.counts.any():
            shares = np.cumsum(self.counts) / self.counts.sum()
            first, last = int(np.searchsorted(shares, _TAIL)), int(np.searchsorted(shares, 1 - _TAIL)) + 1
        elif method is Calibration.entropy and self.counts.any():
            zero = int(np.searchsorted(self.edges, 0))
            options = [(max(0, zero - reach), min(_BINS, zero + reach)) for reach in range(_BINS, _LEVELS - 1, -32)]
            first, last = min(options, key=lambda pair: self._divergence(*pair))
        return min(self.edges[first], 0), max(self.edges[last], 0)

    def _divergence(self, first: int, last: int) -> float:
        """Kullback and Leibler's, of the clipped distribution from what int8's levels keep of it (Migacz, 2017)."""
        inside = self.counts[first:last]
        clipped = inside.copy()
        clipped[0] += self.counts[:first].sum()
        clipped[-1] += self.counts[last:].sum()
        levels, used = np.arange(len(inside)) * _LEVELS // len(inside), clipped > 0
        kept = (np.bincount(levels, inside) / np.maximum(np.bincount(levels, used), 1))[levels]
        p, q = clipped[used] / clipped.sum(), np.maximum(kept[used], 1e-4) / clipped.sum()
        return float(np.sum(p * np.log(p / q)))

    def noise(self, low: float, high: float) -> float:
        """The error of quantizing to that range, over the typical element. Outliers raise the first, not the second."""
        if not self.counts.any():
            return 0
        centres, shares = (self.edges[1:] + self.edges[:-1]) / 2, self.counts / self.counts.sum()
        squares = shares @ (centres - np.clip(centres, low, high)) ** 2 + ((high - low) / (_LEVELS - 1)) ** 2 / 12
        return float(np.sqrt(squares) / (shares @ np.abs(centres)))


def histograms(session: Session, samples: Samples) -> dict[str, Histogram]:
    """Of each output."""
    found = {each.name: Histogram() for each in session.get_outputs()}

    def seen() -> Iterator[tuple[Histogram, HostArray]]:
        for batch in samples:
            for histogram, x in zip(found.values(), session.run(None, batch.feed), strict=True):
                yield histogram, x[np.isfinite(x) & (x != 0)]

    for histogram, x in seen():
        histogram.low, histogram.high = float(x.min(initial=histogram.low)), float(x.max(initial=histogram.high))
    for histogram, x in seen():
        places = (x.astype(np.float64) - histogram.low) * (_BINS / (histogram.high - histogram.low or 1))
        histogram.counts += np.bincount(np.clip(places, 0, _BINS - 1).astype(np.int64), minlength=_BINS)
    return found
