"""Runs a table of layers straight from the library's launches, since a row has shapes and nothing else."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from pentad.dlp.recording import Part, Recording
from pentad.dlp.simulation import Tilings, processor, require_layers
from pentad.dlp.topology import Row
from pentad.errors import ArgumentError, ChipError, PentadError
from pentad.ir.types import as_dtype
from pentad.library import scratchpads
from pentad.library.conv import Windows, channels_last, conv
from pentad.library.conv.problem import Correlation, as_filters, as_images
from pentad.library.gemm import gemm
from pentad.library.gemm.problem import Product
from pentad.library.operands import Fused
from pentad.runtime.launch import Launch, Schedule
from pentad.runtime.memory import Buffer
from pentad.runtime.target import Target
from pentad.runtime.view import Memory, View
from pentad.targets.dlp.chip import Chip

DTYPES = ("int4", "int8", "int16", "float16", "bfloat16", "float32")


class _Operands:
    """A row's input, weights and output, which all have the table's dtype. Channels are last in memory."""

    def __init__(self, row: Row, dtype: str) -> None:
        self._row, self._int4 = row, dtype == "int4" and not row.depthwise  # The vector unit has no int4.
        stored, pair = as_dtype("int8" if dtype == "int4" else dtype), 1 + self._int4
        self.is_product = row.channels == row.filter[0] == row.stride[0] == 1 and row.filter[1] == row.input[1]
        self._groups = row.channels if row.depthwise and not self.is_product else 1
        self._depth = row.filter[1] if self.is_product else row.channels // self._groups
        depth, outputs = math.ceil(self._depth / pair), row.filters * self._groups
        if self.is_product:
            rows = row.batch * row.input[0]
            self.x, self.weights, self.out = (
                View.empty(shape, stored) for shape in ((rows, depth), (depth, outputs), (rows, outputs))
            )
        else:
            self.x = View.empty((row.batch, depth * self._groups, *row.input), stored, channels_last(4))
            self.weights = View.empty((outputs, depth, *row.filter), stored, (2, 3, 1, 0))
            self.out = View.empty((row.batch, outputs, *row.output), stored, channels_last(4))

    def launches(self, target: Target) -> list[Launch]:
        x, weights, store = self.x, self.weights, Fused.store(self.out)
        if self.is_product:
            if self._int4:
                return scratchpads.product(target, Product(x, weights, store), int4=True)
            return gemm(target, x, weights, store)
        windows = Windows(self._row.filter, self._row.stride, (0, 0), (1, 1))
        if self._int4:
            task = Correlation(as_images(x, 1), as_filters(weights, 1), windows, Fused.store(as_images(self.out, 1)))
            return scratchpads.correlation(target, task, int4=True)
        return conv(target, x, weights, windows, self._groups, store, None)

    def values(self) -> tuple[Any, Any]:
        """The input and the weights as they lie in memory: ones, but for the zeros of the row's sparsity."""
        (kept, period), taps = self._row.sparsity, 1 if self.is_product else math.prod(self._row.filter)
        pattern = (np.arange(taps * self._depth) % period < kept).reshape(taps, self._depth).astype(np.int8)
        if self._int4:
            pattern = np.pad(pattern, ((0, 0), (0, self._depth % 2)))
            pattern = pattern[:, ::2] | pattern[:, 1::2] << 4
        dtype = self.x.dtype.numpy
        weights = np.repeat(pattern.astype(dtype), self.weights.size // pattern.size)
        return np.full(self.x.size, 0x11 if self._int4 else 1, dtype), weights


class Table:
    def __init__(self, rows: Sequence[Row], dtype: str | None = None) -> None:
        self._rows, self._dtype = rows, dtype or "int8"
        if self._dtype not in DTYPES:
            raise ArgumentError(f"A table of layers runs as one of {', '.join(DTYPES)}, not as {dtype}.")

    def record(self, chip: Chip, tilings: Tilings) -> Recording:
        device, recording = processor(), Recording(tiled={row.name for row in self._rows if not row.depthwise})
        require_layers(tilings, recording.tiled)
        held: list[Buffer] = []  # With the same addresses, a row would find another's operands in the cache.
        for row in self._rows:
            has_zeros = row.sparsity[0] < row.sparsity[1] and chip.matrix.skip_window > 1
            operands = _Operands(row, self._dtype)
            views = operands.x, operands.weights, operands.out
            memories = [view.source for view in views if isinstance(view.source, Memory)]
            try:
                with device.running(chip, values=has_zeros, tilings=tilings) as traces:
                    buffers = [device.allocate(memory.nbytes) for memory in memories]
                    held += buffers
                    for buffer, array in zip(buffers, operands.values() if has_zeros else (), strict=False):
                        device.queue.upload(buffer.address, array)
                    schedule = Schedule(operands.launches(device.target.for_layer(row.name)), memories)
                    if not schedule.launches:
                        raise ChipError("the chip's NRAM and WRAM have no room for two tiles of even one output.")
                    device.plan(schedule).run([buffer.address for buffer in buffers])
                    device.synchronize()
            except PentadError as error:
                raise type(error)(f"In the layer {row.name!r}: {error}") from error
            first, op = len(recording.traces), "matmul" if operands.is_product else "conv"
            recording.traces += traces
            recording.parts.append(Part(row.name, [op], row.macs, list(range(first, len(recording.traces)))))
        return recording
