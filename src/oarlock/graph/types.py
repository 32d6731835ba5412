"""The types of the values in a graph."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np

from oarlock.core.symbolic import Dim, Shape, format_shape, product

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
