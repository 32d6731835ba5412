"""What detectors end in, against live Paddle."""

from functools import partial

import numpy as np
import pytest
from support.oracle import Case, dynamic, export, floats, op, paddle, ragged, table

import oarlock as ol

vision = paddle.vision.ops


def boxes(*shape, extent=40.0, seed=0):
    corner = floats(*shape, 2, low=-0.1 * extent, high=0.8 * extent, seed=seed)
    size = floats(*shape, 2, low=0.05 * extent, high=0.6 * extent, seed=seed + 1)
    return np.concatenate([corner, corner + size], -1)


def scores(*shape, seed=0):
    return floats(*shape, low=0, high=1, seed=seed)


def counts(*values):
    return np.array(values, "int32")


def multiclass_nms(bboxes, scores, rois_num=None, **changes):
    settings = {
        "score_threshold": 0.2,
        "nms_top_k": -1,
        "keep_top_k": -1,
        "nms_threshold": 0.4,
        "normalized": True,
        "nms_eta": 1.0,
        "background_label": -1,
    } | changes
    if paddle.framework.in_pir_mode():
        return paddle._C_ops.multiclass_nms3(bboxes, scores, rois_num, *settings.values())
    given = {} if rois_num is None else {"RoisNum": rois_num}
    return op("multiclass_nms3", "Out Index NmsRoisNum", BBoxes=bboxes, Scores=scores, **given, **settings)


def first_nms(bboxes, scores, threshold):
    return op(
        "multiclass_nms", BBoxes=bboxes, Scores=scores, score_threshold=threshold, nms_top_k=20, keep_top_k=9
    )


FEW = [dynamic(boxes(2, 60), 0, 1), dynamic(scores(2, 4, 60), 0, 2)]
MANY = [boxes(1, 900), scores(1, 5, 900)]
matrix_nms = partial(vision.matrix_nms, score_threshold=0.2, post_threshold=0.3, return_index=True)

test_suppression = table(
    Case("no limits", FEW, multiclass_nms),
    Case(
        "limits",
        FEW,
        partial(multiclass_nms, nms_top_k=12, keep_top_k=20, background_label=1, normalized=False),
    ),
    Case("many", MANY, partial(multiclass_nms, nms_top_k=400, keep_top_k=300, nms_threshold=0.2)),
    Case("ties", [MANY[0], MANY[1].round(1)], partial(multiclass_nms, nms_top_k=300, keep_top_k=100)),
    Case("decaying threshold", FEW, partial(multiclass_nms, nms_threshold=0.9, nms_eta=0.9, keep_top_k=150)),
    Case("points and inverted boxes", [floats(1, 80, 4).round(), scores(1, 2, 80)], multiclass_nms),
    Case(
        "negative scores",
        [FEW[0], FEW[1].array - 0.7],
        partial(multiclass_nms, score_threshold=-0.3, keep_top_k=70),
    ),
    Case("nothing", FEW, partial(multiclass_nms, score_threshold=2.0)),
    Case(
        "boxes for each class",
        [boxes(30, 3), scores(30, 3), counts(18, 0, 12)],
        partial(multiclass_nms, keep_top_k=20),
    ),
    Case("first version", FEW, legacy=partial(first_nms, threshold=0.1)),
    Case("first version, nothing", FEW, legacy=partial(first_nms, threshold=2.0)),
    Case("matrix", FEW, partial(matrix_nms, nms_top_k=30, keep_top_k=25)),
    Case(
        "matrix, Gaussian",
        FEW,
        partial(matrix_nms, nms_top_k=-1, keep_top_k=-1, use_gaussian=True, normalized=False),
    ),
    Case("plain", [dynamic(boxes(300), 0)], partial(vision.nms, iou_threshold=0.3)),
    Case("plain, points", [floats(80, 4).round()], partial(vision.nms, iou_threshold=0.3)),
)

FEATURES, IMAGE = dynamic(floats(2, 3, 4, 5), 0, 2, 3), dynamic(floats(2, 3, 30, 40), 0, 2, 3)
IMAGE_SIZES = counts([30, 40], [50, 35])
yolo_box = partial(vision.yolo_box, anchors=[5, 8, 12, 9], class_num=3, conf_thresh=0.4, downsample_ratio=8)
decode = partial(vision.box_coder, code_type="decode_center_size")
VARIANCES = [0.1, 0.1, 0.2, 0.2]

test_boxes = table(
    Case("yolo", [dynamic(floats(2, 16, 4, 5), 0, 2, 3), IMAGE_SIZES], yolo_box),
    Case(
        "yolo, aware of overlap",
        [floats(2, 18, 3, 3), IMAGE_SIZES],
        partial(yolo_box, clip_bbox=False, scale_x_y=1.2, iou_aware=True, iou_aware_factor=0.3),
    ),
    Case("encode", [boxes(5), scores(5, 4) + 0.1, boxes(3, seed=2)], vision.box_coder),
    Case("decode", [boxes(5), scores(5, 4), floats(3, 5, 4)], partial(decode, box_normalized=False)),
    Case("decode by row", [boxes(3), floats(3, 5, 4)], lambda prior, x: decode(prior, VARIANCES, x, axis=1)),
    Case(
        "priors",
        [FEATURES, IMAGE],
        partial(
            vision.prior_box, min_sizes=[4.0, 9.0], max_sizes=[8.0, 20.0], aspect_ratios=[2.0, 0.5], flip=True
        ),
    ),
    Case(
        "priors with steps",
        [FEATURES, IMAGE],
        lambda x, image: vision.prior_box(
            x,
            image,
            [9.0],
            [20.0],
            [3.0],
            clip=True,
            steps=[6.0, 9.0],
            offset=0.25,
            min_max_aspect_ratios_order=True,
        ),
    ),
    Case(
        "anchors",
        [FEATURES],
        legacy=lambda x: op(
            "anchor_generator",
            "Anchors Variances",
            Input=x,
            anchor_sizes=[32.0, 64.0],
            aspect_ratios=[0.5, 1.0, 2.0],
            variances=VARIANCES,
            stride=[16.0, 8.0],
        ),
    ),
    Case(
        "clip",
        [ragged(boxes(7), [0, 3, 7]), np.array([[30, 41, 2], [25, 20, 0.8]], "float32")],
        legacy=lambda x, info: op("box_clip", "Output", Input=x, ImInfo=info),
    ),
)

HEAD = [
    scores(2, 3, 4, 5),
    floats(2, 12, 4, 5),
    IMAGE_SIZES.astype("float32"),
    boxes(4, 5, 3),
    scores(4, 5, 3, 4),
]
proposals = partial(vision.generate_proposals, return_rois_num=True)
REGIONS = [dynamic(floats(3, 4, 9, 11), 0, 2, 3), dynamic(boxes(6, extent=24), 0), dynamic(counts(2, 0, 4))]


def first_proposals(scores, deltas, info, anchors, variances):
    tensors = {
        "Scores": scores,
        "BboxDeltas": deltas,
        "ImInfo": info,
        "Anchors": anchors,
        "Variances": variances,
    }
    settings = {"pre_nms_topN": 40, "post_nms_topN": 15, "nms_thresh": 0.5, "min_size": 4.0, "eta": 1.0}
    return op("generate_proposals", "RpnRois RpnRoiProbs", **tensors, **settings)


def distribute(rois, rois_num, pixel_offset):
    levels, restore, numbers = vision.distribute_fpn_proposals(rois, 2, 5, 4, 20, pixel_offset, rois_num)
    return [*levels, restore, *numbers]


def collect(*tensors):
    levels = {"MultiLevelRois": list(tensors[:2]), "MultiLevelScores": list(tensors[2:])}
    return op("collect_fpn_proposals", "FpnRois", **levels, post_nms_topN=7)


regions = table(
    Case("proposals", HEAD, partial(proposals, pre_nms_top_n=40, post_nms_top_n=12, min_size=5.0)),
    Case("proposals in pixels", HEAD, partial(proposals, nms_thresh=0.8, eta=0.9, pixel_offset=True)),
    Case("no proposals", HEAD, partial(proposals, min_size=100.0)),
    Case(
        "first version of proposals",
        [*HEAD[:2], np.array([[30, 40, 2], [50, 35, 0.5]], "float32"), *HEAD[3:]],
        legacy=first_proposals,
    ),
    Case("distribute", [dynamic(boxes(20), 0), counts(8, 12)], partial(distribute, pixel_offset=False)),
    Case("distribute in pixels", [boxes(20), counts(20)], partial(distribute, pixel_offset=True)),
    Case(
        "collect",
        [
            ragged(boxes(5), [0, 2, 5]),
            ragged(boxes(6), [0, 4, 6]),
            ragged(scores(5, 1), [0, 2, 5]),
            ragged(scores(6, 1), [0, 4, 6]),
        ],
        legacy=collect,
    ),
    Case("align", REGIONS, partial(vision.roi_align, output_size=(2, 3), spatial_scale=0.5)),
    Case(
        "align, fixed samples",
        REGIONS,
        partial(vision.roi_align, output_size=3, sampling_ratio=2, aligned=False),
    ),
    Case(
        "align by LoD",
        [REGIONS[0], ragged(REGIONS[1].array, [0, 1, 3, 6])],
        legacy=lambda x, rois: op("roi_align", X=x, ROIs=rois, pooled_height=2, spatial_scale=0.25),
    ),
    Case(
        "align nothing",
        [REGIONS[0], dynamic(boxes(0), 0), counts(0, 0, 0)],
        partial(vision.roi_align, output_size=2),
    ),
    Case("pool", REGIONS, partial(vision.roi_pool, output_size=(2, 3), spatial_scale=0.5)),
    Case(
        "position sensitive",
        [floats(3, 12, 9, 11), *REGIONS[1:]],
        pir=partial(vision.psroi_pool, output_size=2, spatial_scale=0.5),
    ),
)
test_regions = pytest.mark.slow(regions)


@pytest.mark.slow
def test_wild_coordinates_give_the_same_on_both_engines(tmp_path):
    def build(image, rois, rois_num, ranks):
        return [
            vision.roi_align(image, rois, rois_num, 2, sampling_ratio=2),
            vision.roi_pool(image, rois, rois_num, 2),
            paddle.nn.functional.grid_sample(image, rois.reshape([1, -1, 2, 2]), "nearest"),
            multiclass_nms(rois.unsqueeze(0), ranks)[1],
        ]

    inputs = [floats(1, 3, 5, 5), boxes(60, extent=4), counts(60), scores(1, 2, 60)]
    prefix = export([Case("", inputs, build)], "pir", tmp_path).prefix
    for array in (inputs[1], inputs[3]):
        array.flat[::7] = np.resize([np.nan, np.inf, -np.inf, 1e30, -1e30], array.flat[::7].shape)
    reference, compiled = (ol.load(prefix, engine=engine)(*inputs) for engine in ("reference", "compiled"))
    for want, got in zip(reference, compiled, strict=True):
        np.testing.assert_allclose(got.numpy(), want.numpy(), atol=1e-5)
