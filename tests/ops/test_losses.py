"""Losses and metrics, against live Paddle."""

from support.oracle import Case, dynamic, floats, integers, op, paddle, table

F = paddle.nn.functional
LOGITS, CHANCES = floats(6, 4, low=-9, high=9), floats(6, 4, low=0, high=1)
CLASSES, SOFT = integers(6, 1, high=4), floats(6, 4, low=0, high=1, seed=1).round(1)
REDUCTIONS = ("none", "sum", "mean")


def entropy(logits, label, **settings):
    return F.softmax_with_cross_entropy(logits, label, return_softmax=True, **settings)


test_losses = table(
    Case(
        "hard labels", [dynamic(LOGITS, 0), dynamic(CLASSES, 0)], lambda x, y: entropy(x, y, ignore_index=2)
    ),
    Case("soft labels", [LOGITS, SOFT], lambda x, y: entropy(x, y, soft_label=True)),
    Case("along an axis", [floats(2, 4, 3), integers(2, 1, 3, high=4)], lambda x, y: entropy(x, y, axis=1)),
    Case("far apart", [LOGITS * 50, CLASSES], entropy),
    Case(
        "without softmax",
        [CHANCES, CLASSES, SOFT],
        pir=lambda x, y, soft: [
            F.cross_entropy(x, y, use_softmax=False),
            F.cross_entropy(x, soft, soft_label=True, use_softmax=False),
        ],
        legacy=lambda x, y, soft: [
            op("cross_entropy", "Y", X=x, Label=y, ignore_index=1),
            op("cross_entropy2", "Y", X=x, Label=y),
            op("cross_entropy", "Y", X=x, Label=soft, soft_label=True),
        ],
    ),
    Case(
        "nll",
        [LOGITS, CLASSES[:, 0], floats(4, low=0)],
        lambda x, y, weights: [F.nll_loss(x, y, w, 1, how) for how in REDUCTIONS for w in (None, weights)],
    ),
    Case("nll of pixels", [floats(2, 4, 3, 2), integers(2, 3, 2, high=4)], F.nll_loss),
    Case("binary", [CHANCES.round(1), SOFT], lambda x, y: F.binary_cross_entropy(x, y, reduction="none")),
    Case(
        "with logits",
        [LOGITS, SOFT.round(), SOFT + 1],
        pir=lambda x, y, w: [
            paddle._C_ops.sigmoid_cross_entropy_with_logits(x, y, w, False, -100),
            paddle._C_ops.sigmoid_cross_entropy_with_logits(x, y, None, True, 0),
        ],
        legacy=lambda x, y, w: op("sigmoid_cross_entropy_with_logits", X=x, Label=y, pos_weight=w),
    ),
    Case("log_loss", [CHANCES[:, :1], SOFT[:, :1]], F.log_loss),
    Case("huber", [LOGITS, SOFT], lambda x, y: F.smooth_l1_loss(x, y, "none", 2.0)),
    Case(
        "hinge",
        [LOGITS[:, :1], SOFT[:, :1].round()],
        legacy=lambda x, y: op("hinge_loss", "Loss", Logits=x, Labels=y),
    ),
    Case(
        "divergence",
        [LOGITS, SOFT],
        pir=lambda x, y: [F.kl_div(x, y), F.kl_div(x, y, "none", log_target=True)],
        legacy=lambda x, y: [
            op("kldiv_loss", "Loss", X=x, Target=y, reduction=how) for how in (*REDUCTIONS, "batchmean")
        ],
    ),
    Case(
        "identity", [LOGITS], legacy=lambda x: [op("identity_loss", X=x, reduction=how) for how in range(3)]
    ),
    Case("smooth", [SOFT, floats(1, 4)], lambda x, prior: [F.label_smooth(x), F.label_smooth(x, prior, 0.3)]),
    Case("accuracy", [LOGITS, CLASSES], lambda x, y: paddle.metric.accuracy(x, y, 2)),
)
