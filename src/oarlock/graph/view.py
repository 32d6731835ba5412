"""Strided views: how a tensor's elements lie in a buffer. Ops that only re-index cost nothing on them."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise

from oarlock.core.symbolic import Dim, Shape, product


@dataclass(frozen=True)
class View:
    """Element `i` lies at `offset + sum(i * strides)`, counted in elements."""

    shape: Shape
    strides: Shape
    offset: Dim = 0

    @classmethod
    def dense(cls, shape: Sequence[Dim], offset: Dim = 0) -> View:
        return cls(tuple(shape), tuple(product(shape[i + 1 :]) for i in range(len(shape))), offset)

    @property
    def is_dense(self) -> bool:
        return self.merged_stride(0, len(self.shape)) == 1

    def merged_stride(self, start: int, stop: int) -> Dim | None:
        """The stride of axes `start` to `stop` taken as one, if they can be."""
        axes = [axis for axis in range(start, stop) if self.shape[axis] != 1]
        for outer, inner in pairwise(axes):
            if self.strides[outer] != self.strides[inner] * self.shape[inner]:
                return None
        return self.strides[axes[-1]] if axes else 1

    def broadcast(self, shape: Shape) -> View:
        strides = [0 if size == 1 else stride for size, stride in zip(self.shape, self.strides, strict=True)]
        return View(shape, (*[0] * (len(shape) - len(strides)), *strides), self.offset)

    def transpose(self, order: Sequence[int]) -> View:
        return View(tuple(self.shape[i] for i in order), tuple(self.strides[i] for i in order), self.offset)

    def reshape(self, shape: Shape) -> View | None:
        """The same elements in row-major order under a new shape, if strides can express that."""
        if self.is_dense:
            return View.dense(shape, self.offset)
        strides: list[Dim] = []
        start = 0
        while len(strides) < len(shape):
            group = _next_group(self.shape[start:], shape[len(strides) :])
            stride = self.merged_stride(start, start + group[0]) if group else None
            if group is None or stride is None:
                return None
            start += group[0]
            strides += [stride * s for s in View.dense(shape[len(strides) :][: group[1]]).strides]
        return View(shape, tuple(strides), self.offset) if product(self.shape[start:]) == 1 else None


def _next_group(old: Shape, new: Shape) -> tuple[int, int] | None:
    """The fewest leading axes of each shape that hold equally many elements."""
    sizes = {product(old[:count]): count for count in range(len(old), -1, -1)}
    for count in range(1, len(new) + 1):
        if (size := product(new[:count])) in sizes:
            return sizes[size], count
    return None
