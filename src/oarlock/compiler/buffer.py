"""Storage, apart from any tensor that is bound to it."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from oarlock.compiler.expr import Address, Expr, Load, Operand, Type, as_expr, cast
from oarlock.core.dtypes import as_dtype
from oarlock.core.symbolic import Dim, Shape, product


class Buffer:
    """Element `i` lies at `offset + sum(i * strides)`, counted in elements; strides default to row-major."""

    def __init__(
        self,
        name: str,
        dtype: Any = "float32",
        shape: Sequence[Dim] = (),
        strides: Sequence[Dim] | None = None,
        offset: Dim = 0,
        alignment: int | None = None,
        scope: str = "global",
    ) -> None:
        self.name, self.dtype, self.shape = name, as_dtype(dtype), tuple(shape)
        dense = (product(self.shape[axis + 1 :]) for axis in range(len(self.shape)))
        self.strides: Shape = tuple(dense if strides is None else strides)
        self.offset, self.alignment, self.scope = offset, alignment or self.dtype.itemsize, scope

    @property
    def element_type(self) -> Type:
        return Type(self.dtype)

    @property
    def handle_type(self) -> Type:
        return Type(self.dtype, is_handle=True)

    def flat_index(self, indices: Sequence[Operand]) -> Expr:
        index = as_expr(self.offset)
        for position, stride in zip(indices, self.strides, strict=True):
            index = index + cast(position, "int64") * stride
        return index

    def load(self, index: Operand = 0, lanes: int = 1, count: Operand | None = None) -> Expr:
        """From a flat index, which `offset` is not added to."""
        return Load(self, as_expr(index), lanes, partial_count(count, lanes))

    def address(self, index: Operand = 0) -> Expr:
        return Address(self, as_expr(index))

    def __repr__(self) -> str:
        return f"Buffer({self.name!r}, {str(self.dtype)!r}, shape={self.shape}, strides={self.strides})"


def partial_count(count: Operand | None, lanes: int) -> Expr | None:
    """None when all lanes take part."""
    return None if count is None or (isinstance(count, int) and count >= lanes) else as_expr(count)
