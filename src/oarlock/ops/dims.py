"""The two ops that cross between tensors and symbolic sizes."""

from __future__ import annotations

import numpy as np

from oarlock.core.symbolic import Dim, Shape, Sym
from oarlock.graph.guards import require, unknown_size
from oarlock.graph.op import Op, op
from oarlock.graph.types import Array, DType, TensorType


@op("dims")
class Dims(Op):
    """A small tensor whose elements, in row-major order, are functions of the sizes."""

    values: Shape
    type: TensorType

    def infer(self) -> TensorType:
        return self.type

    def reference(self) -> Array:
        return np.array(self.values, np.int64).astype(self.type.dtype).reshape(self.type.shape)


@op("read_dims")
class ReadDims(Op):
    """Binds `symbols_read` to the elements of an integer tensor. It has no outputs."""

    symbols_read: tuple[str, ...]

    @classmethod
    def with_symbols(cls, count: int) -> tuple[ReadDims, Shape]:
        dims = tuple(unknown_size("setting", signed=True) for _ in range(count))
        return cls(tuple(map(str, dims))), dims

    def infer(self, x: TensorType) -> tuple[()]:
        require(is_integer(x.dtype), f"a size or an index must be an integer, but is {x.dtype}")
        return ()

    def reference(self, x: Array) -> tuple[()]:
        return ()


def depends_on_data(size: Dim) -> bool:
    """Whether pinning the model's input shapes would still leave this size unknown."""
    return isinstance(size, Sym) and any("#" in name for name in size.symbols)


def is_integer(dtype: DType) -> bool:
    return dtype.kind in "iu"
