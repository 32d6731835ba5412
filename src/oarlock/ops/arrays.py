"""Tensor arrays. At run time one is a list, and writing to it makes a new list."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from oarlock.core import limits
from oarlock.core.errors import ShapeError
from oarlock.core.symbolic import Shape
from oarlock.graph.guards import require, unknown_size
from oarlock.graph.op import Op, op
from oarlock.graph.types import Array, ArrayType, DType, TensorType
from oarlock.ops.base import normalise_axis
from oarlock.ops.dims import is_integer

VARIES = -1  # in an array's shape: a size on which its members may differ

Members = list[Array | None]  # None where a write beyond the end left a gap


@dataclass(frozen=True)
class BlankArrayType(ArrayType):
    """An array that nothing has been written to, so that even the rank of its members is open."""


def joined(a: TensorType, b: TensorType) -> ArrayType:
    """The type of an array that has members of both types."""
    if isinstance(a, BlankArrayType) or isinstance(b, BlankArrayType):
        other = b if isinstance(a, BlankArrayType) else a
        return other if isinstance(other, ArrayType) else ArrayType(other.shape, other.dtype)
    require(
        (a.rank, a.dtype) == (b.rank, b.dtype),
        f"the members of a tensor array must have one rank and dtype, but are {a} and {b}",
    )
    return ArrayType(tuple(m if m == n else VARIES for m, n in zip(a.shape, b.shape, strict=True)), a.dtype)


def _member_shape(array: TensorType) -> Shape:
    require(not isinstance(array, BlankArrayType), "the tensor array is empty")
    return tuple(unknown_size("member") if size == VARIES else size for size in array.shape)


def _check_index(index: TensorType) -> None:
    require(is_integer(index.dtype) and index.size == 1, f"an array's index must be one integer, not {index}")


def _member(members: Members, index: int) -> Array:
    member = members[index] if 0 <= index < len(members) else None
    if member is None:
        raise ShapeError(f"the tensor array, of length {len(members)}, holds nothing at index {index}")
    return member


@op("new_array")
class NewArray(Op):
    dtype: DType

    def infer(self) -> ArrayType:
        return BlankArrayType((), self.dtype)

    def reference(self) -> Members:
        return []


@op("array_write")
class ArrayWrite(Op):
    def infer(self, array: TensorType, x: TensorType, index: TensorType) -> ArrayType:
        _check_index(index)
        return joined(array, x)

    def reference(self, members: Members, x: Array, index: Array) -> Members:
        at = index.item()
        if not 0 <= at < limits.MAX_ARRAY_LENGTH:
            raise ShapeError(f"an array's index is {at}, but must be from 0 to {limits.MAX_ARRAY_LENGTH - 1}")
        return [*members[:at], *[None] * (at - len(members)), x.copy(), *members[at + 1 :]]


@op("array_read")
class ArrayRead(Op):
    """With `from_end`, a negative index counts from the end."""

    from_end: bool = False

    def infer(self, array: TensorType, index: TensorType) -> TensorType:
        _check_index(index)
        return TensorType(_member_shape(array), array.dtype)

    def reference(self, members: Members, index: Array) -> Array:
        at = index.item()
        return _member(members, at + len(members) if at < 0 and self.from_end else at)


@op("array_remove")
class ArrayRemove(Op):
    index: int

    def infer(self, array: TensorType) -> TensorType:
        return array

    def reference(self, members: Members) -> Members:
        at = self.index + len(members) if self.index < 0 else self.index
        _member(members, at)
        return members[:at] + members[at + 1 :]


@op("array_slice")
class ArraySlice(Op):
    def infer(self, array: TensorType, start: TensorType, end: TensorType) -> TensorType:
        _check_index(start)
        _check_index(end)
        return array

    def reference(self, members: Members, start: Array, end: Array) -> Members:
        return members[start.item() : end.item()]


@op("array_length")
class ArrayLength(Op):
    def infer(self, array: TensorType) -> TensorType:
        return TensorType((), np.dtype(np.int64))

    def reference(self, members: Members) -> Array:
        return np.array(len(members), np.int64)


@op("array_join")
class ArrayJoin(Op):
    """The members concatenated or stacked along `axis`, and the size of each member along it."""

    axis: int
    stack: bool

    def infer(self, array: TensorType) -> tuple[TensorType, TensorType]:
        shape, count = _member_shape(array), unknown_size("members")
        require(self.stack or array.rank > 0, "0-d tensors cannot be concatenated")
        axis = normalise_axis(self.axis, array.rank + self.stack)
        joined = count if self.stack else unknown_size("joined")
        shape = (*shape[:axis], joined, *shape[axis + (not self.stack) :])
        return TensorType(shape, array.dtype), TensorType((count,), np.dtype(np.int32))

    def reference(self, members: Members) -> tuple[Array, Array]:
        parts = [_member(members, index) for index in range(max(len(members), 1))]
        try:
            result = (np.stack if self.stack else np.concatenate)(parts, self.axis)
        except ValueError:
            shapes = sorted({part.shape for part in parts})[:2]
            raise ShapeError(f"members of the shapes {shapes[0]} and {shapes[1]} cannot be joined") from None
        sizes = [part.shape[self.axis] if -part.ndim <= self.axis < part.ndim else 1 for part in parts]
        return result, np.array(sizes, np.int32)
