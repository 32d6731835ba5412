"""Turns transposed convolutions into plain ones.

With stride s, the s * s output pixels that belong to one input pixel are the channels of a plain convolution
with a smaller window. They are spread out last, after any scales, activations and further layers.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from oarlock.core.symbolic import Dim, ceil_div
from oarlock.graph.graph import Value
from oarlock.graph.types import Array, TensorType
from oarlock.ops.base import Elementwise
from oarlock.ops.convolution import Conv2d, Conv2dTranspose, Pair
from oarlock.ops.indexed import Algebra, Indexed
from oarlock.ops.movement import Slice
from oarlock.passes.linear import channel_vector
from oarlock.passes.rewriter import Rewriter, Rules, made_by, sources

RULES, FINAL_RULES = Rules(), Rules()
_WIDEST_CHAINED = (
    32  # channels; beyond a vector or two, the zeros in the chained filter cost more than a copy
)


@dataclass(frozen=True)
class Spread(Indexed):
    """[N, H, W, (dy, dx, C)] to [N, (H, dy), (W, dx), C], cut to `size` from `corner`."""

    name = "spread"
    block: Pair
    corner: Pair
    size: tuple[Dim, Dim]

    def infer(self, x: TensorType) -> TensorType:
        return x.with_shape((x.shape[0], *self.size, x.shape[3] // (self.block[0] * self.block[1])))

    def at(self, m: Algebra, index: Sequence[Any], x: Any) -> Any:
        (n, row, column, c), (dy, dx) = index, self.block
        row, column = row + self.corner[0], column + self.corner[1]
        return x[n, row // dy, column // dx, (row % dy * dx + column % dx) * (x.shape[3] // (dy * dx)) + c]


@RULES.on(Conv2dTranspose)
def chain_transposed_convolutions(r: Rewriter, op: Conv2dTranspose, x: Value, weight: Value) -> Value | None:
    """Without overlap, a second one works on each of the first one's pixels before they are spread."""
    first, filters = made_by(x, Spread), _filters(op, weight)
    if first is None or filters is None or not r.is_private(x):
        return None
    (source,), (a, b), (c, d) = sources(x), first.block, op.strides
    is_whole = first.corner == (0, 0) and first.size == (source.shape[1] * a, source.shape[2] * b)
    tiles_exactly = op == Conv2dTranspose(op.strides) and filters.shape[2:] == op.strides
    if not is_whole or not tiles_exactly or a * b * c * d * filters.shape[1] > _WIDEST_CHAINED:
        return None
    chained = np.einsum("aA,bB,iocd->acbdoABi", np.eye(a), np.eye(b), filters)
    mixed = r.add(Conv2d(), source, r.constant(chained.reshape(-1, a * b * len(filters), 1, 1), np.float32))
    return r.add(Spread((a * c, b * d), (0, 0), (first.size[0] * c, first.size[1] * d)), mixed)


@RULES.on(Conv2dTranspose)
def convolve_then_spread(r: Rewriter, op: Conv2dTranspose, x: Value, weight: Value) -> Value | None:
    """Output row q * s + p is the sum over j of x[q - j] * w[j * s + p]."""
    filters = _filters(op, weight)
    if filters is None:
        return None
    inputs, outputs, *window = filters.shape
    reach = [(size - 1) * dilation + 1 for size, dilation in zip(window, op.dilations, strict=True)]
    (rows, columns), (dy, dx) = (ceil_div(n, s) for n, s in zip(reach, op.strides, strict=True)), op.strides
    dense = np.zeros((inputs, outputs, rows * dy, columns * dx), np.float32)
    dense[:, :, : reach[0] : op.dilations[0], : reach[1] : op.dilations[1]] = filters
    phases = dense.reshape(inputs, outputs, rows, dy, columns, dx)[:, :, ::-1, :, ::-1].transpose(
        3, 5, 1, 0, 2, 4
    )
    (top, bottom), (left, right) = op.padding
    assert isinstance(top, int) and isinstance(left, int)
    below, beside = (reach[0] + op.extra[0] - bottom - 1) // dy, (reach[1] + op.extra[1] - right - 1) // dx
    plain = Conv2d(padding=((rows - 1, max(below, 0)), (columns - 1, max(beside, 0))))
    mixed = r.add(plain, x, r.constant(phases.reshape(-1, inputs, rows, columns)))
    _, height, width, _ = op.infer(x.type, weight.type).shape
    return r.add(Spread(op.strides, (top, left), (height, width)), mixed)


@RULES.on(Elementwise)
def hoist_above_spread(r: Rewriter, op: Elementwise, x: Value, *rest: Value) -> Value | None:
    spread = made_by(x, Spread)
    vectors = [vector for value in rest if (vector := channel_vector(value, x)) is not None] if spread else []
    if spread is None or not r.is_private(x) or len(vectors) < len(rest):
        return None
    tiled = (np.tile(v, spread.block[0] * spread.block[1]) if v.size > 1 else v for v in vectors)
    return r.add(spread, r.add(op, sources(x)[0], *map(r.constant, tiled)))


@FINAL_RULES.on(Spread)
def spread_by_views(r: Rewriter, op: Spread, x: Value) -> Value:
    (batch, height, width, channels), (dy, dx) = x.shape, op.block
    blocks = r.reshape(x, (batch, height, width, dy, channels // dy))
    whole = r.reshape(
        r.transpose(blocks, (0, 1, 3, 2, 4)), (batch, height * dy, width * dx, channels // (dy * dx))
    )
    return r.add(Slice(2, op.corner[1], op.size[1]), r.add(Slice(1, op.corner[0], op.size[0]), whole))


def _filters(op: Conv2dTranspose, weight: Value) -> Array | None:
    is_plain = op.groups == 1 and not op.symbols() and weight.dtype == np.float32
    return weight.constant if is_plain else None
