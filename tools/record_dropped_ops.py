"""Records the sequence and detection ops that Paddle 3 no longer has, for tests/ops/test_sequences.py.

Run with Paddle 2.6:  python tools/record_dropped_ops.py tests/data/dropped_ops
"""

import sys
from pathlib import Path

import numpy as np
import paddle

OFFSETS = [0, 2, 3, 7]
FEEDS = {
    "x": (np.arange(28, dtype="float32").reshape(7, 4), OFFSETS),
    "other": (-np.arange(16, dtype="float32").reshape(4, 4), [0, 1, 1, 4]),
    "ids": (np.array([[3], [5], [5], [1], [3], [2], [4]]), OFFSETS),
    "rows": (np.arange(12, dtype="float32").reshape(3, 4), None),
    "lengths": (np.array([2, 1, 3]), None),
    "skips": (np.array([0, 0, 1]), None),
    "filling": (np.array([9, 8, 7, 6], "float32"), None),
}


def op(op_type, slots, inputs, **attrs):
    block = paddle.static.default_main_program().global_block()
    dtype = next(iter(paddle.utils.flatten(inputs))).dtype
    results = {slot: block.create_var(dtype="int32" if slot == "Index" else dtype) for slot in slots.split()}
    block.append_op(type=op_type, inputs=inputs, outputs=results, attrs=attrs)
    return [*results.values()]


def outputs(x, other, ids, rows, lengths, skips, filling):
    nn = paddle.static.nn
    padded, found = nn.sequence_pad(x, filling.max())
    boxes, waves, image = (
        x * 1.5 + paddle.to_tensor([0.0, 0, 9, 7]),
        paddle.sin(x * x),
        paddle.zeros([1, 1, 30, 43]),
    )
    ranks, head = paddle.abs(waves).reshape([1, 7, 4]), waves.reshape([1, 7, 4])
    suppressed, index = op(
        "multiclass_nms2",
        "Out Index",
        {"BBoxes": x.reshape([1, 7, 4]), "Scores": waves.reshape([1, 4, 7])},
        score_threshold=0.3,
        nms_top_k=5,
        keep_top_k=6,
    )
    decoding = {
        "PriorBox": boxes,
        "PriorBoxVar": filling.reshape([4]) / 9,
        "TargetBox": paddle.concat([waves, -waves, waves / 2], 1),
        "BoxScore": waves[:, :3],
    }
    decoded, assigned = op("box_decoder_and_assign", "DecodeBox OutputAssignBox", decoding, box_clip=0.5)
    levels = {
        "BBoxes": [head, -head],
        "Scores": [ranks, 1 - ranks],
        "Anchors": [boxes, boxes + 2],
        "ImInfo": paddle.to_tensor([[30, 43, 0.8]]),
    }
    limits = {"score_threshold": 0.5, "nms_top_k": 20, "keep_top_k": 18, "nms_threshold": 0.2, "nms_eta": 1.0}
    grid = {
        "densities": [2, 1],
        "fixed_sizes": [8.0, 20.0],
        "fixed_ratios": [1.0, 2.0],
        "variances": [0.1] * 4,
    }
    features = waves.reshape([1, 2, 2, 7])
    return {
        "pad": padded,
        "pad_lengths": found,
        "pad_with_a_row": nn.sequence_pad(x, filling.reshape([4]), maxlen=5)[0],
        "unpad": nn.sequence_unpad(padded, lengths),
        "unpad_numbers": nn.sequence_unpad(rows, lengths),
        "expand_as": nn.sequence_expand_as(rows, x),
        "reverse": nn.sequence_reverse(x),
        "reshape": nn.sequence_reshape(x, 2),
        "slice": nn.sequence_slice(x, skips.reshape([3, 1]), lengths.reshape([3, 1])),
        "concat": nn.sequence_concat([x, other]),
        "enumerate": nn.sequence_enumerate(ids, 3, pad_value=7),
        "erase": op("sequence_erase", "Out", {"X": ids}, tokens=[5, 1])[0],
        "nms": suppressed,
        "nms_index": index,
        "decoded": decoded,
        "assigned": assigned,
        "retinanet": op("retinanet_detection_output", "Out", levels, **limits)[0],
        "dense_priors": op(
            "density_prior_box", "Boxes Variances", {"Input": features, "Image": image}, **grid
        )[0],
        "iou": op("iou_similarity", "Out", {"X": boxes, "Y": rows}, box_normalized=False)[0],
        "polygon": op("polygon_box_transform", "Output", {"Input": features})[0],
    }


def main(folder):
    paddle.enable_static()
    variables, tensors, saved = {}, {}, {}
    for name, (array, offsets) in FEEDS.items():
        variables[name] = paddle.static.data(
            name, [-1, *array.shape[1:]], array.dtype.name, int(bool(offsets))
        )
        tensors[name] = paddle.base.core.LoDTensor()
        tensors[name].set(array, paddle.CPUPlace())
        tensors[name].set_lod([offsets] if offsets else [])
        saved |= {f"in:{name}": array, f"in:{name}:lod": np.array(tensors[name].lod(), "int64")}
    results, executor = outputs(**variables), paddle.static.Executor(paddle.CPUPlace())
    prefix = str(folder / "inference")
    paddle.static.save_inference_model(prefix, [*variables.values()], [*results.values()], executor)
    program, _, targets = paddle.static.load_inference_model(prefix, executor)
    for op in program.global_block().ops:
        op._remove_attr("op_callstack")  # it names this machine's files
    Path(f"{prefix}.pdmodel").write_bytes(program.desc.serialize_to_string())
    for name, result in zip(
        results, executor.run(program, tensors, targets, return_numpy=False), strict=True
    ):
        saved |= {f"out:{name}": np.array(result), f"out:{name}:lod": np.array(result.lod(), "int64")}
    np.savez_compressed(folder / "io.npz", **saved)


if __name__ == "__main__":
    main(Path(sys.argv[1]))
