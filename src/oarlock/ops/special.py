"""Functions of one number that neither NumPy nor our kernels have. They are computed in float64."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from oarlock.graph.op import Op, op
from oarlock.graph.types import Array, TensorType
from oarlock.ops.indexed import float_dtype

_DIGAMMA_SHIFT = 10  # from here on, the asymptotic series is exact in float64
_DIGAMMA_SERIES = (1 / 12, -691 / 32760, 1 / 132, -1 / 240, 1 / 252, -1 / 120, 1 / 12, 0)


def _lgamma(x: float) -> float:
    try:
        return math.lgamma(x)
    except (ValueError, OverflowError):  # a pole, or too large
        return math.inf


def _erfinv(x: Array) -> Any:
    from statistics import NormalDist  # slow to import

    inside = np.abs(x) < 1
    quantile = np.vectorize(NormalDist().inv_cdf, [float])((1 - np.abs(np.where(inside, x, 0))) / 2)
    return np.where(inside, np.copysign(quantile * math.sqrt(0.5), x), np.arctanh(x))  # both are inf at 1


def _digamma(x: Array) -> Any:
    positive = np.where(x < 0, 1 - x, x)
    far = positive + _DIGAMMA_SHIFT
    value = np.log(far) - 0.5 / far - np.polyval(_DIGAMMA_SERIES, far**-2)
    value -= sum(1 / (positive + step) for step in range(_DIGAMMA_SHIFT))
    reflected = np.where(x == np.floor(x), np.nan, value - np.pi / np.tan(np.pi * x))
    return np.where(x < 0, reflected, value)


FUNCTIONS: dict[str, Callable[[Array], Any]] = {
    "lgamma": np.vectorize(_lgamma, [float]),
    "digamma": _digamma,
    "erfinv": _erfinv,
    "i0": np.i0,
}


@op("special")
class Special(Op):
    function: str  # a key of FUNCTIONS

    def infer(self, x: TensorType) -> TensorType:
        return x.with_dtype(float_dtype(x))

    def reference(self, x: Array) -> Array:
        return np.asarray(FUNCTIONS[self.function](x.astype(np.float64))).astype(x.dtype)
