"""The types of the values in a graph."""

from __future__ import annotations

import math
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np

from oarlock.core import limits
from oarlock.core.errors import ShapeError
from oarlock.core.symbolic import Dim, Shape, bounds, format_shape, product

Array: TypeAlias = np.ndarray[Any, np.dtype[Any]]
DType: TypeAlias = np.dtype[Any]


@dataclass(frozen=True)
class TensorType:
    shape: Shape
    dtype: DType

    @classmethod
    def of(cls, array: Array) -> TensorType:
        return cls(array.shape, array.dtype)

    @property
    def rank(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> Dim:
        return product(self.shape)

    def with_shape(self, shape: Iterable[Dim]) -> TensorType:
        return TensorType(tuple(shape), self.dtype)

    def with_dtype(self, dtype: Any) -> TensorType:
        return TensorType(self.shape, np.dtype(dtype))

    def __str__(self) -> str:
        return f"{self.dtype}{format_shape(self.shape)}"


@dataclass(frozen=True)
class ArrayType(TensorType):
    """A tensor array: at run time a list of tensors. The shape describes a typical member."""

    def __str__(self) -> str:
        return f"array of {super().__str__()}"


def check_limits(type: TensorType) -> None:
    if type.rank > limits.MAX_RANK:
        raise ShapeError(f"a tensor of rank {type.rank} is over the limit of {limits.MAX_RANK}")
    # Even an empty tensor has strides, and NumPy refuses one whose other sizes multiply beyond 64 bits.
    least = [max(bounds(size)[0], 0) for size in type.shape]
    is_vast = math.prod(max(size, 1) for size in least) * type.dtype.itemsize >= 1 << 62
    if is_vast or math.prod(least) * type.dtype.itemsize > limits.MAX_TENSOR_BYTES:
        raise ShapeError(f"{type} is over the limit of {limits.MAX_TENSOR_BYTES >> 30} GiB for one tensor")
