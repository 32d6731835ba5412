"""Complex numbers and Fourier transforms."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, Literal

import numpy as np

from oarlock.core.symbolic import Dim
from oarlock.graph.guards import require, require_at_least
from oarlock.graph.op import Op, op
from oarlock.graph.types import Array, DType, TensorType
from oarlock.ops.base import broadcast_shapes, same_dtype
from oarlock.ops.movement import bound, replaced

Normalisation = Literal["backward", "forward", "ortho"]


def complex_dtype(dtype: DType) -> DType:
    require(dtype.kind in "fc", f"the input must be floating point, but is {dtype}")
    return np.promote_types(dtype, np.complex64)


def _real_dtype(dtype: DType) -> DType:
    require(dtype.kind == "c", f"the input must be complex, but is {dtype}")
    return np.dtype(f"f{dtype.itemsize // 2}")


@op("complex")
class Complex(Op):
    def infer(self, real: TensorType, imag: TensorType) -> TensorType:
        return TensorType(broadcast_shapes([real.shape, imag.shape]), complex_dtype(same_dtype([real, imag])))

    def reference(self, real: Array, imag: Array) -> Array:
        out = np.empty(np.broadcast_shapes(real.shape, imag.shape), complex_dtype(real.dtype))
        out.real, out.imag = real, imag
        return out


@op("component")
class Component(Op):
    """A real number of each complex one."""

    kind: Literal["real", "imag", "abs", "angle"]

    def infer(self, x: TensorType) -> TensorType:
        return x.with_dtype(_real_dtype(x.dtype))

    def reference(self, x: Array) -> Array:
        return np.asarray(getattr(np, self.kind)(x))


@op("fourier")
class Fourier(Op):
    """A transform of complex numbers. With `real_size`, the inverse of a one-sided one, to so many reals."""

    axes: tuple[int, ...]
    normalisation: Normalisation
    forward: bool
    real_size: Dim | None = None

    def infer(self, x: TensorType) -> TensorType:
        require(len(self.axes) > 0, "a Fourier transform needs an axis")
        for axis in self.axes:
            require_at_least(x.shape[axis], 1, "the length of a Fourier transform")
        if self.real_size is None:
            return x.with_dtype(complex_dtype(x.dtype))
        require_at_least(self.real_size, 1, "the length of a Fourier transform")
        return TensorType(replaced(x.shape, self.axes[-1], self.real_size), _real_dtype(x.dtype))

    def reference(self, x: Array) -> Array:
        if self.real_size is None:
            transform: Callable[..., Any] = np.fft.fftn if self.forward else np.fft.ifftn
            return np.asarray(transform(x, axes=self.axes, norm=self.normalisation))
        sizes = bound((*(x.shape[axis] for axis in self.axes[:-1]), self.real_size))
        if not self.forward:
            return np.fft.irfftn(x, sizes, self.axes, self.normalisation)
        opposite: dict[str, Normalisation] = {"backward": "forward", "forward": "backward", "ortho": "ortho"}
        return np.fft.irfftn(x.conj(), sizes, self.axes, opposite[self.normalisation])
