"""Pooling, interpolation, sampling and rearrangement of images, against live Paddle."""

from functools import partial

import numpy as np
from support.oracle import Case, dynamic, floats, op, paddle, table

F = paddle.nn.functional
IMAGE = dynamic(floats(2, 4, 7, 10), 0, 2, 3)
VOLUME = floats(2, 2, 5, 6, 7)


def case(name, function, x=IMAGE, **settings):
    return Case(name, [x], partial(function, **settings))


def pool(name, function, kernel, stride, x=IMAGE, **settings):
    return case(name, function, x, kernel_size=kernel, stride=stride, **settings)


def unpooled(x):
    return F.max_unpool2d(*F.max_pool2d(x, 2, return_mask=True), 2, output_size=[7, 10])


test_pooling = table(
    pool("max", F.max_pool2d, 3, 2, padding=1),
    pool("max, ceil", F.max_pool2d, (2, 3), 2, ceil_mode=True),
    pool("max, SAME", F.max_pool2d, 2, 1, padding="SAME"),
    pool("max, uneven padding", F.max_pool2d, 3, 2, padding=[0, 1, 2, 1]),
    pool("max, a last window in the padding", F.max_pool2d, 2, 2, padding=1, ceil_mode=True),
    pool("max, NHWC", F.max_pool2d, 2, 2, data_format="NHWC"),
    pool("mean", F.avg_pool2d, (3, 2), (3, 2)),
    pool("mean, exclusive", F.avg_pool2d, 3, 2, padding=1, ceil_mode=True),
    pool("mean, inclusive", F.avg_pool2d, 3, 2, padding=1, ceil_mode=True, exclusive=False),
    pool("mean, inclusive and SAME", F.avg_pool2d, 4, 3, padding="SAME", exclusive=False),
    pool("mean, a window over the whole height", F.avg_pool2d, (3, 2), (3, 2), floats(1, 3, 2, 8)),
    pool("mean, 1-d", F.avg_pool1d, 3, 2, floats(2, 3, 9), padding=1),
    pool("max, 3-d", F.max_pool3d, (2, 3, 2), 2, VOLUME, padding=1),
    pool("mean, 3-d", F.avg_pool3d, 3, 2, VOLUME, padding=1, ceil_mode=True, exclusive=False),
    pool("with indices", F.max_pool2d, 3, 2, padding=1, return_mask=True),
    Case("power", [IMAGE], pir=lambda x: F.lp_pool2d(x, 2.0, 3, 2, ceil_mode=True)),
    case("global", F.adaptive_avg_pool2d, output_size=1),
    case("adaptive mean", F.adaptive_avg_pool2d, output_size=(3, 4)),
    case("adaptive mean, larger", F.adaptive_avg_pool2d, output_size=(9, 1)),
    case("adaptive max", F.adaptive_max_pool2d, output_size=(2, 3), return_mask=True),
    case("adaptive, 3-d", F.adaptive_avg_pool3d, VOLUME, output_size=(2, 4, 3)),
    pool("with indices, 3-d", F.max_pool3d, 3, 2, VOLUME.round(), padding=1, return_mask=True),
    case("adaptive max, 3-d", F.adaptive_max_pool3d, VOLUME, output_size=(2, 1, 3)),
    case(
        "unpool, 3-d",
        lambda x: F.max_unpool3d(*F.max_pool3d(x, 2, return_mask=True), 2),
        floats(2, 2, 4, 2, 6),
    ),
    case("unpool", unpooled, IMAGE.array),
    Case(
        "global by attribute",
        [IMAGE],
        legacy=lambda x: op(
            "pool2d", X=x, ksize=[2, 2], paddings=[1, 1], pooling_type="max", global_pooling=True
        ),
    ),
)

ALIGNMENTS = {"origin": {"align_mode": 1}, "edges": {}, "corners": {"align_corners": True}}
SIZES = np.array([5, 13], "int32")

test_interpolation = table(
    case("nearest, doubled", F.interpolate, scale_factor=2),
    case("nearest, whole factors by size", F.interpolate, IMAGE.array, size=(21, 10)),
    case("nearest, fractions", F.interpolate, scale_factor=(1.5, 0.7)),
    case("nearest, NHWC", F.interpolate, size=(3, 11), data_format="NHWC"),
    case("nearest, 3-d", F.interpolate, VOLUME, size=(3, 8, 9), data_format="NCDHW"),
    *(
        case(f"{mode}, {name}, {size}", F.interpolate, mode=mode, **size, **ALIGNMENTS[name])
        for mode, name in [
            *(("bilinear", name) for name in ALIGNMENTS),
            ("bicubic", "edges"),
            ("bicubic", "corners"),
        ]
        for size in ({"size": (1, 17)}, {"scale_factor": (1.5, 0.45)})
    ),
    case("the same size by a scale", F.interpolate, mode="bilinear", scale_factor=1.05),
    case("linear, to one sample", F.interpolate, floats(2, 3, 7), size=[1], mode="linear", data_format="NCW"),
    case("linear", F.interpolate, floats(2, 3, 7), size=[12], mode="linear", data_format="NCW"),
    case("trilinear", F.interpolate, VOLUME, scale_factor=1.5, mode="trilinear", data_format="NCDHW"),
    *(
        Case(f"antialiased, {settings}", [IMAGE], pir=partial(F.interpolate, antialias=True, **settings))
        for settings in (
            {"mode": "bilinear", "size": (1, 13)},
            {"mode": "bilinear", "size": (3, 13), "align_corners": True},
            {"mode": "bicubic", "scale_factor": (1.5, 0.375)},
        )
    ),
    Case("size as a tensor", [IMAGE, SIZES], lambda x, size: F.interpolate(x, size, mode="bilinear")),
    Case("size from a shape", [IMAGE], lambda x: F.interpolate(x, [paddle.shape(x)[3], 4], mode="bilinear")),
    Case(
        "scale as a tensor",
        [IMAGE, np.array([1.5, 2.25], "float32")],
        lambda x, scale: F.interpolate(x, scale_factor=scale, mode="bilinear"),
    ),
    Case(
        "nearest, corners",
        [IMAGE],
        legacy=lambda x: op("nearest_interp_v2", X=x, out_h=13, out_w=4, interp_method="nearest"),
    ),
    *(
        Case(
            f"first version, {method}",
            [IMAGE],
            legacy=lambda x, method=method: op(
                f"{method}_interp", X=x, scale=1.5, interp_method=method, align_corners=False, align_mode=0
            ),
        )
        for method in ("nearest", "bilinear")
    ),
)

GRID = floats(2, 3, 5, 2, low=-1.7, high=1.7)
WINDOWS = {"kernel_sizes": [2, 3], "strides": [2, 1], "paddings": [1, 2], "dilations": [1, 2]}


def grid_sample(x, grid, **settings):
    if paddle.framework.in_pir_mode():
        return F.grid_sample(x, grid, **settings)
    return op("grid_sampler", "Output", X=x, Grid=grid, **settings)


def deformable(x, offset, filters, mask=None, *, groups, deformable_groups):
    settings = {"strides": [2, 1], "paddings": [1, 0], "dilations": [1, 2]}
    if paddle.framework.in_pir_mode():
        return paddle._C_ops.deformable_conv(
            x, offset, filters, mask, *settings.values(), deformable_groups, groups, 1
        )
    name, masks = ("deformable_conv_v1", {}) if mask is None else ("deformable_conv", {"Mask": mask})
    counts = {"groups": groups, "deformable_groups": deformable_groups, "im2col_step": 1}
    return op(name, "Output", Input=x, Offset=offset, Filter=filters, **masks, **settings, **counts)


test_sampling = table(
    *(
        Case(
            f"grid, {mode}, {outside}, {corners}",
            [IMAGE, GRID],
            partial(grid_sample, mode=mode, padding_mode=outside, align_corners=corners),
        )
        for mode, outside, corners in [
            ("bilinear", "zeros", False),
            ("bilinear", "border", True),
            ("bilinear", "reflection", False),
            ("nearest", "zeros", True),
            ("nearest", "reflection", True),
        ]
    ),
    Case(
        "grid, nearest at halves",
        [
            floats(1, 1, 5, 5),
            np.linspace(-1.25, 1.25, 22, dtype="float32").round(1).reshape(1, 1, 11, 2) * 1.25,
        ],
        partial(grid_sample, mode="nearest"),
    ),
    Case("grid, 3-d", [VOLUME, floats(2, 2, 3, 2, 3, low=-1.2, high=1.2)], grid_sample),
    case("affine grid", F.affine_grid, floats(2, 2, 3), out_shape=[2, 1, 3, 4]),
    case(
        "affine grid, edges", F.affine_grid, floats(2, 3, 4), out_shape=[2, 1, 2, 3, 4], align_corners=False
    ),
    Case(
        "deformable",
        [IMAGE.array, floats(2, 24, 4, 8), floats(6, 4, 3, 2), floats(2, 12, 4, 8)],
        partial(deformable, groups=1, deformable_groups=2),
    ),
    Case(
        "deformable without a mask",
        [IMAGE.array, floats(2, 12, 4, 8), floats(6, 2, 3, 2)],
        partial(deformable, groups=2, deformable_groups=1),
    ),
    case("pixel shuffle", F.pixel_shuffle, dynamic(floats(2, 8, 3, 2), 0, 2, 3), upscale_factor=2),
    case("pixel shuffle, NHWC", F.pixel_shuffle, floats(1, 2, 3, 18), upscale_factor=3, data_format="NHWC"),
    case("pixel unshuffle", F.pixel_unshuffle, floats(2, 3, 4, 6), downscale_factor=2),
    case(
        "pixel unshuffle, NHWC", F.pixel_unshuffle, floats(2, 4, 6, 3), downscale_factor=2, data_format="NHWC"
    ),
    case("channel shuffle", F.channel_shuffle, floats(2, 6, 2, 3), groups=2),
    Case("shuffle channel", [floats(2, 6, 2, 3)], legacy=lambda x: op("shuffle_channel", X=x, group=3)),
    case("temporal shift", F.temporal_shift, floats(6, 7, 2, 3), seg_num=3, shift_ratio=0.3),
    case("unfold", F.unfold, **WINDOWS),
    case("unfold, uneven padding", F.unfold, kernel_sizes=2, paddings=[0, 1, 2, 3]),
    case("fold", F.fold, floats(2, 12, 40), output_sizes=[7, 10], **WINDOWS),
    Case(
        "im2sequence",
        [IMAGE.array],
        legacy=lambda x: op("im2sequence", X=x, kernels=[7, 2], strides=[1, 3], paddings=[0, 1, 1, 2]),
    ),
)
