"""Pooling. In three dimensions it is pooling in the plane, and then in depth."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Literal

import numpy as np

from oarlock.core.symbolic import Dim, product
from oarlock.formats.table import translates
from oarlock.formats.translate.terms import Term
from oarlock.formats.translate.windows import Layout, PaddingRule, from_layout, padding_of, pair, to_layout
from oarlock.graph.graph import Value
from oarlock.graph.guards import require
from oarlock.ops.arithmetic import Power
from oarlock.ops.builder import Builder
from oarlock.ops.indexing import Gather
from oarlock.ops.pooling import AdaptivePool2d, Pool2d, PoolKind
from oarlock.ops.reduction import Reduce
from oarlock.ops.scattering import Scatter


@translates("pool2d(x, kernel_size)", "pool2d(X; kernel_size=ksize)")
@translates("pool3d(x)", "pool3d(X; kernel_size=ksize)")
def pool(
    b: Builder,
    x: Value,
    kernel_size: Sequence[Dim],
    pooling_type: Literal["max", "avg"],
    strides: Sequence[int] = (),
    paddings: Sequence[int] = (),
    ceil_mode: bool = False,
    exclusive: bool = True,
    global_pooling: bool = False,
    adaptive: bool = False,
    padding_algorithm: PaddingRule = "EXPLICIT",
    data_format: Layout = "NCHW",
) -> Value:
    require(x.rank in (4, 5), f"the input must have rank 4 or 5, but is {x.type}")
    x = from_layout(b, x, data_format, x.rank)
    kind: Literal["max", "mean"] = "max" if pooling_type == "max" else "mean"
    axes = x.rank - 2
    if global_pooling or (adaptive and list(kernel_size) == [1] * axes):
        return to_layout(b, b.add(Reduce(kind, tuple(range(1, axes + 1))), x), data_format)
    require(len(kernel_size) == axes, f"the window {list(kernel_size)} does not fit {x.type}")
    strides = strides or [1] * axes
    padding = padding_of(paddings or [0] * axes, padding_algorithm, x.shape[1:-1], kernel_size, strides)

    def flat(
        image: Value, kernel: Sequence[Dim], steps: Sequence[int], sides: Sequence[tuple[Dim, Dim]]
    ) -> Value:
        if adaptive:
            return b.add(AdaptivePool2d(kind, pair(kernel)), image)
        return b.add(Pool2d(kind, pair(kernel), pair(steps), pair(sides), ceil_mode, exclusive), image)

    if axes == 2:
        return to_layout(b, flat(x, kernel_size, strides, padding), data_format)
    batch, depth = x.shape[:2]
    planes = flat(b.reshape(x, (batch * depth, *x.shape[2:])), kernel_size[1:], strides[1:], padding[1:])
    columns = b.reshape(planes, (batch, depth, 1, product(planes.shape[1:])))
    y = flat(columns, (kernel_size[0], 1), (strides[0], 1), (padding[0], (0, 0)))
    return to_layout(b, b.reshape(y, (*y.shape[:2], *planes.shape[1:])), data_format)


@translates("max_pool2d_with_index(x)", "max_pool2d_with_index(X; kernel_size=ksize) -> Out Mask")
def max_pool_with_index(
    b: Builder,
    x: Value,
    kernel_size: Sequence[int],
    strides: Sequence[int] = (1, 1),
    paddings: Sequence[int] = (0, 0),
    global_pooling: bool = False,
    adaptive: bool = False,
    ceil_mode: bool = False,
    dilations: Sequence[Literal[1]] = (),
) -> tuple[Value, Value]:
    image = from_layout(b, x, "NCHW", 4)

    def pooled(kind: PoolKind) -> Value:
        if global_pooling or adaptive:
            return b.add(AdaptivePool2d(kind, (1, 1) if global_pooling else pair(kernel_size)), image)
        padding = padding_of(paddings, "EXPLICIT", image.shape[1:3], kernel_size, strides)
        return b.add(Pool2d(kind, pair(kernel_size), pair(strides), pair(padding), ceil_mode), image)

    return b.channels_first(pooled("max")), b.channels_first(pooled("argmax"))


@translates("lp_pool2d(x)", "lp_pool2d(x) -> out", ignore="pooling_type exclusive")
def power_pool(
    b: Builder,
    x: Value,
    kernel_size: Sequence[int],
    norm_type: float,
    strides: Sequence[int] = (1, 1),
    paddings: Sequence[int] = (0, 0),
    ceil_mode: bool = False,
    global_pooling: Literal[False] = False,
    adaptive: Literal[False] = False,
    padding_algorithm: PaddingRule = "EXPLICIT",
    data_format: Layout = "NCHW",
) -> Value:
    image = Term(b, from_layout(b, x, data_format, 4))
    padding = padding_of(paddings, padding_algorithm, image.shape[1:3], kernel_size, strides)
    kind: PoolKind = "max" if norm_type == np.inf else "sum"
    windows = Pool2d(kind, pair(kernel_size), pair(strides), pair(padding), ceil_mode)
    if kind == "max":
        return to_layout(b, image.apply(windows).value, data_format)
    return to_layout(
        b, image.apply(Power(), norm_type).apply(windows).apply(Power(), 1 / norm_type).value, data_format
    )


@translates(
    "unpool(x, indices, output_size)",
    "unpool(X, Indices)",
    ignore="ksize strides padding paddings unpooling_type",
)
def unpool(
    b: Builder, x: Value, indices: Value, output_size: Sequence[Dim], data_format: Literal["NCHW"] = "NCHW"
) -> Value:
    """Each element goes back to the position in its plane that pooling took it from."""
    size = pair(output_size[-2:])
    planes, area = product(x.shape[:2]), product(size)
    at = Term(b, b.add(Gather(0), Term.range(b, area).value, indices)).reshape(planes, product(x.shape[2:]))
    places = (at + Term.range(b, planes).along(0, 2) * area).flat()
    zeros = Term(b, x).like(0).expand(planes * area)
    return zeros.apply(Scatter("assign"), places, Term(b, x).flat()).reshape(*x.shape[:2], *size).value
