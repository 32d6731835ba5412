"""What Paddle lets the maker of an op leave out or add. The op table knows only ops as they are in files."""

from typing import Any

_CONVOLUTIONS = {"conv2d": 2, "depthwise_conv2d": 2, "conv3d": 3}
_REDUCTIONS = ("all", "amax", "amin", "any", "max", "mean", "min", "prod", "sum")

DEFAULT_ATTRIBUTES: dict[str, dict[str, Any]] = {
    **{
        name + suffix: {"strides": [1] * rank, "paddings": [0] * rank}
        for name, rank in _CONVOLUTIONS.items()
        for suffix in ("", "_transpose")
    },
    **{f"reduce_{kind}": {"dim": [0]} for kind in _REDUCTIONS},
    "frobenius_norm": {"dim": [0]},
    "tril_triu": {"lower": False},
}

TRAINING_OUTPUTS: dict[str, tuple[str, ...]] = {
    "batch_norm": ("SavedMean", "SavedVariance", "ReserveSpace"),
    "group_norm": ("Mean", "Variance"),
    "instance_norm": ("SavedMean", "SavedVariance"),
    "layer_norm": ("Mean", "Variance"),
    "lrn": ("MidOut",),
    "lstm": ("BatchGate", "BatchCellPreAct"),
    "rnn": ("Reserve",),
    "roi_pool": ("Argmax",),
    "sequence_pool": ("MaxIndex",),
}
