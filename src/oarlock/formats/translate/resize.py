"""Interpolation in one to three dimensions."""

from __future__ import annotations

from collections.abc import Sequence
from fractions import Fraction
from typing import Literal

import numpy as np

from oarlock.core.symbolic import Dim
from oarlock.formats.arguments import read_sizes
from oarlock.formats.table import translates
from oarlock.formats.translate.terms import Term
from oarlock.formats.translate.windows import Layout, from_layout, to_layout
from oarlock.graph.graph import Value
from oarlock.graph.guards import require
from oarlock.ops.builder import Builder
from oarlock.ops.indexed import working_dtype
from oarlock.ops.resize import Alignment, Method, Resize, Upsample

_METHODS: dict[str, Method] = {
    "nearest": "nearest",
    "linear": "linear",
    "bilinear": "linear",
    "trilinear": "linear",
    "bicubic": "cubic",
}
_PIR = "|".join(f"{method}_interp" for method in _METHODS)
_LEGACY = "|".join(f"{method}_interp_v2" for method in _METHODS)
_OPERANDS = "X, OutSize, SizeTensor, scale_tensor=Scale; data_format=data_layout"


@translates(f"{_PIR}(x, out_size, size_tensor, scale_tensor)", f"{_LEGACY}({_OPERANDS})")
@translates(legacy=f"{_PIR}({_OPERANDS})", defaults={"steps_by_scale": False})
@translates(
    "legacy_nearest_interp|legacy_bilinear_interp(x, out_size, size_tensor, scale_tensor)",
    defaults={"steps_by_scale": False},
)
def interpolate(
    b: Builder,
    x: Value,
    out_size: Sequence[Dim] = (),
    size_tensor: Sequence[Dim] = (),
    scale_tensor: Value | None = None,
    scale: Sequence[float] = (),
    out_d: int = 0,
    out_h: int = 0,
    out_w: int = 0,
    interp_method: Literal["nearest", "linear", "bilinear", "trilinear", "bicubic"] = "bilinear",
    align_corners: bool = True,
    align_mode: Literal[0, 1] = 1,
    data_format: Layout = "NCHW",
    steps_by_scale: bool = True,
) -> Value:
    """With `steps_by_scale`, a scale sets the distance between samples; in the oldest ops it sets the size alone."""
    require(3 <= x.rank <= 5, f"the input must have rank 3, 4 or 5, but is {x.type}")
    image = from_layout(b, x, data_format, x.rank)
    old, method = image.shape[1:-1], _METHODS[interp_method]
    if scale_tensor is not None and scale_tensor.constant is not None:
        scale, scale_tensor = scale_tensor.constant.ravel().tolist(), None
    factors: Sequence[float] = [] if size_tensor or min(scale, default=0) <= 0 else scale
    factors = [*factors] * len(old) if len(factors) == 1 else factors
    scales = None
    if scale_tensor is not None and not size_tensor:
        scales = Term(b, scale_tensor).flat().expand(len(old))
        scaled = read_sizes(b, (Term(b, b.dims(old)).astype(scales.dtype) * scales).astype(np.int64).value)
    elif factors:
        scales = Term(b, b.constant(factors, np.float64))
        scaled = [_scaled(size, factor) for size, factor in zip(old, factors, strict=True)]
    else:
        scaled = [out_d, out_h, out_w][-len(old) :]
    new = tuple(size_tensor or out_size or scaled)
    if new == old:
        return x
    if not steps_by_scale or new == tuple(size * factor for size, factor in _whole(old, factors)):
        scales = None
    if method == "nearest" and not align_corners and scales is None and (whole := _whole_factors(old, new)):
        return to_layout(b, b.add(Upsample(whole), image), data_format)
    is_centred = method == "cubic" or (method == "linear" and align_mode == 0)
    alignment: Alignment = "corners" if align_corners else "edges" if is_centred else "origin"
    steps = [] if scales is None or align_corners else [(1 / scales).astype(working_dtype(x.dtype)).value]
    return to_layout(b, b.add(Resize(method, new, alignment), image, *steps), data_format)


def _scaled(size: Dim, factor: float) -> Dim:
    """Rounded down. The factor counts as the fraction that it stands for, so 10 * 0.7 is 7."""
    ratio = Fraction(factor).limit_denominator(10_000)
    return size * ratio.numerator // ratio.denominator


def _whole(sizes: Sequence[Dim], factors: Sequence[float]) -> list[tuple[Dim, int]]:
    return [(size, int(factor)) for size, factor in zip(sizes, factors, strict=False) if factor % 1 == 0]


def _whole_factors(old: Sequence[Dim], new: Sequence[Dim]) -> tuple[int, int] | None:
    """The height and width of the block that each pixel becomes, if it does become one."""
    if len(old) != 2 or len(new) != 2:
        return None
    rows, columns = (after // before if before != 0 else 0 for before, after in zip(old, new, strict=True))
    if isinstance(rows, int) and isinstance(columns, int) and min(rows, columns) > 0:
        return (rows, columns) if (old[0] * rows, old[1] * columns) == tuple(new) else None
    return None
