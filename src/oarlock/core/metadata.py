"""Checks for what describes a tensor: its shape, layout and LoD."""

import math
import operator
from collections.abc import Iterable
from typing import Any, TypeAlias

from oarlock.core.dtypes import DType
from oarlock.core.errors import OarlockError, ShapeError, quoted
from oarlock.core.limits import MAX_LOD_LEVELS, MAX_RANK, MAX_TENSOR_BYTES

Shape: TypeAlias = tuple[int, ...]
ShapeLike: TypeAlias = int | Iterable[int]
Lod: TypeAlias = tuple[tuple[int, ...], ...]
LodLike: TypeAlias = Iterable[Iterable[int]] | None

LAYOUTS = ("NCHW", "NHWC", "NCDHW", "NDHWC")


def as_shape(shape: Any) -> Shape:
    try:
        return tuple(map(operator.index, shape))
    except TypeError:
        pass
    try:
        return (operator.index(shape),)
    except TypeError:
        raise ShapeError(f"A shape is a sequence of integers, not {quoted(shape)}") from None


def byte_size(shape: Shape, dtype: DType) -> int:
    """The bytes that such a tensor takes. Refuses one that cannot exist or is past the limits."""
    if len(shape) > MAX_RANK:
        raise ShapeError(f"A tensor has at most {MAX_RANK} dimensions, not {len(shape)}")
    if shape and min(shape) < 0:
        raise ShapeError(f"The shape {list(shape)} has a negative size")
    nbytes = math.prod(shape) * dtype.itemsize
    # An empty tensor still needs strides that fit in 64 bits.
    if nbytes > MAX_TENSOR_BYTES or (nbytes == 0 and math.prod(filter(None, shape)) * dtype.itemsize >> 63):
        raise ShapeError(
            f"A {dtype} tensor of shape {list(shape)} is past the limit of {MAX_TENSOR_BYTES:,} bytes"
        )
    return nbytes


def as_layout(layout: str) -> str:
    if layout in LAYOUTS:
        return layout
    if str(layout).upper() not in LAYOUTS:
        raise OarlockError(f"There is no layout {quoted(layout)}; there are {', '.join(LAYOUTS)}")
    return layout.upper()


def as_lod(lod: LodLike) -> Lod:
    """The offsets as given. Whether they fit the rows is for the sequence ops to judge."""
    try:
        levels = () if lod is None else tuple(tuple(map(operator.index, level)) for level in lod)
    except TypeError:
        raise OarlockError(
            f"A LoD is a list of lists of offsets, such as [[0, 2, 5]], not {quoted(lod)}"
        ) from None
    if len(levels) > MAX_LOD_LEVELS:
        raise OarlockError(f"A LoD has at most {MAX_LOD_LEVELS} levels, not {len(levels)}")
    if any(level and (min(level) < 0 or max(level) >> 64) for level in levels):
        raise OarlockError(f"LoD offsets are unsigned 64-bit integers, unlike those in {quoted(lod)}")
    return levels
