"""Normalisations, against live Paddle."""

from functools import partial

from support.oracle import Case, dynamic, floats, op, paddle, table, weight

F = paddle.nn.functional
IMAGE = dynamic(floats(2, 6, 5, 6), 0, 2)
SCALE, BIAS, MEAN = (weight(floats(6, seed=seed)) for seed in range(3))
STATISTICS = [MEAN, weight(floats(6, low=0.1)), SCALE, BIAS]

test_normalisation = table(
    Case("softmax", [IMAGE], F.softmax),
    Case("softmax over channels", [IMAGE], partial(F.softmax, axis=1)),
    Case("softmax of large numbers", [floats(3, 37) * 200], F.softmax),
    Case("softmax of 0-d", [floats()], F.softmax),
    Case("log softmax", [IMAGE], partial(F.log_softmax, axis=-2)),
    Case("log softmax of large numbers", [floats(3, 37) * 200], F.log_softmax),
    Case("batch norm", [IMAGE, *STATISTICS], F.batch_norm),
    Case("batch norm NHWC", [IMAGE, *STATISTICS], partial(F.batch_norm, data_format="NHWC", epsilon=1e-3)),
    Case("batch norm of rows", [floats(3, 6), *STATISTICS], partial(F.batch_norm, data_format="NC")),
    Case("batch norm without weights", [IMAGE, *STATISTICS[:2]], F.batch_norm),
    Case("batch norm by the batch", [IMAGE, *STATISTICS], pir=partial(F.batch_norm, use_global_stats=False)),
    Case("layer norm", [IMAGE, SCALE, BIAS], lambda x, scale, bias: F.layer_norm(x, [6], scale, bias)),
    Case("layer norm of two axes", [IMAGE.array], lambda x: F.layer_norm(x, [5, 6], epsilon=1e-3)),
    Case("group norm", [IMAGE, SCALE, BIAS], lambda x, *affine: F.group_norm(x, 2, 1e-5, *affine)),
    Case("group norm NHWC", [IMAGE], lambda x: F.group_norm(x, 3, data_format="NHWC")),
    Case("group norm of signals", [floats(2, 6, 7)], lambda x: F.group_norm(x, 1, data_format="NCL")),
    Case(
        "instance norm",
        [IMAGE, SCALE, BIAS],
        lambda x, scale, bias: F.instance_norm(x, weight=scale, bias=bias),
    ),
    Case("instance norm of volumes", [floats(2, 3, 2, 3, 4)], F.instance_norm),
    Case(
        "affine channel",
        [IMAGE, SCALE, BIAS],
        legacy=lambda x, scale, bias: op("affine_channel", X=x, Scale=scale, Bias=bias, data_layout="NCHW"),
    ),
    Case(
        "affine channel, any layout",
        [IMAGE, SCALE, BIAS],
        legacy=lambda x, s, t: op("affine_channel", X=x, Scale=s, Bias=t),
    ),
    Case("lrn", [IMAGE], legacy=lambda x: op("lrn", X=x, n=3, k=1.5, alpha=0.2, data_format="NCHW")),
    Case("lrn NHWC", [IMAGE], legacy=lambda x: op("lrn", X=x, alpha=0.2, beta=0.5, data_format="NHWC")),
    Case(
        "spectral norm",
        [floats(3, 4, 2), floats(4), floats(6)],
        legacy=lambda w, u, v: op("spectral_norm", Weight=w, U=u, V=v, dim=1, power_iters=2),
    ),
)
