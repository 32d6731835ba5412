"""Ops that change a tensor's shape or the order of its axes."""

from __future__ import annotations

from oarlock.core.errors import ShapeError
from oarlock.core.symbolic import Dim, Sym, bounds, format_shape, product
from oarlock.formats.table import translates
from oarlock.graph.graph import Value
from oarlock.graph.guards import require
from oarlock.ops.base import normalise_axis
from oarlock.ops.builder import Builder


@translates("reshape(x, shape)", "reshape2|reshape(X, shape=ShapeTensor|Shape) -> Out XShape")
def reshape(b: Builder, x: Value, shape: list[Dim]) -> Value:
    sizes = [x.shape[axis] if size == 0 and axis < x.rank else size for axis, size in enumerate(shape)]
    if -1 in sizes:
        at = sizes.index(-1)
        sizes[at] = x.type.size // product(sizes[:at] + sizes[at + 1 :])
    return b.reshape(x, sizes)


@translates("transpose(x)", "transpose2|transpose(X; perm=axis) -> Out XShape", ignore="data_format")
def transpose(b: Builder, x: Value, perm: list[int]) -> Value:
    return b.transpose(x, [normalise_axis(axis, x.rank) for axis in perm])
