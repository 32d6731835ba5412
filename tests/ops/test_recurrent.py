"""Recurrent layers, embeddings and decoders, against live Paddle."""

from functools import partial

import numpy as np
from support.oracle import Case, dynamic, floats, integers, op, paddle, ragged, table, weight

LENGTHS = np.array([5, 1, 3, 5, 2, 4, 5], "int32")
STEPS = dynamic(floats(7, 5, 6), 0, 1)


def layer(kind, x, lengths=None, first=None, width=19, **settings):
    paddle.seed(0)
    out, state = kind(6, width, **settings)(x, first, lengths)
    return [out, *(state if isinstance(state, tuple | list) else [state])]


nn = paddle.nn
test_rnn = table(
    Case("lstm", [STEPS], partial(layer, nn.LSTM, width=32)),
    Case(
        "lstm, two by two",
        [STEPS, dynamic(LENGTHS)],
        partial(layer, nn.LSTM, num_layers=2, direction="bidirect"),
    ),
    Case(
        "gru",
        [STEPS, dynamic(LENGTHS), dynamic(floats(2, 7, 19), 1)],
        partial(layer, nn.GRU, direction="bidirect"),
    ),
    Case("gru, time major", [STEPS], partial(layer, nn.GRU, time_major=True, width=3)),
    Case(
        "many sequences, some empty",
        [floats(37, 3, 6), integers(37, high=4, dtype="int32")],
        pir=partial(layer, nn.LSTM),
    ),
    Case("tanh", [STEPS, dynamic(LENGTHS)], partial(layer, nn.SimpleRNN, width=70)),
    Case("relu", [STEPS], partial(layer, nn.SimpleRNN, activation="relu", direction="bidirect")),
)

OFFSETS, WIDTH = [0, 1, 8, 11], 5


def rows(*shape, **settings):
    return ragged(floats(OFFSETS[-1], *shape, **settings), OFFSETS)


def gru(x, w, bias=None, first=None, **settings):
    optional = {"Bias": bias, "H0": first}
    return op(
        "gru",
        "Hidden",
        is_test=True,
        Input=x,
        Weight=w,
        **{k: v for k, v in optional.items() if v is not None},
        **settings,
    )


def lstm(x, w, bias, *first, **settings):
    return op(
        "lstm",
        "Hidden Cell",
        is_test=True,
        Input=x,
        Weight=w,
        Bias=bias,
        **dict(zip(("H0", "C0"), first, strict=False)),
        **settings,
    )


def gru_unit(x, first, w, bias, **settings):
    return op(
        "gru_unit", "Hidden ResetHiddenPrev", Input=x, HiddenPrev=first, Weight=w, Bias=bias, **settings
    )


GRU = [rows(3 * WIDTH), weight(floats(WIDTH, 3 * WIDTH) / 2), weight(floats(1, 3 * WIDTH))]
LSTM = [rows(4 * WIDTH), weight(floats(WIDTH, 4 * WIDTH) / 2)]
FIRST = [floats(3, WIDTH), floats(3, WIDTH, seed=1)]

test_ragged_layers = table(
    Case("gru with computed weights", [GRU[0], GRU[1].array], legacy=gru),
    Case(
        "gru, backwards",
        [*GRU, FIRST[0]],
        legacy=partial(gru, is_reverse=True, origin_mode=True, activation="relu"),
    ),
    Case("gru unit", [floats(3, 3 * WIDTH), FIRST[0], *GRU[1:]], legacy=gru_unit),
    Case("lstm with peepholes", [*LSTM, weight(floats(1, 7 * WIDTH))], legacy=lstm),
    Case(
        "lstm, backwards",
        [*LSTM, weight(floats(1, 4 * WIDTH)), *FIRST],
        legacy=partial(lstm, use_peepholes=False, is_reverse=True, candidate_activation="relu"),
    ),
)


def crf(emission, transition, **more):
    return op("crf_decoding", "ViterbiPath", "int64", Emission=emission, Transition=transition, **more)


def ctc(x, **settings):
    outputs = "Output OutputLength" if "InputLength" in settings else "Output"
    return op("ctc_align", outputs, Input=x, **settings)


TABLE, TRANSITION = weight(floats(10, 4)), weight(floats(8, 6))
PADDED_LENGTHS = LENGTHS.astype("int64")

test_text = table(
    Case("embedding", [dynamic(integers(2, 9)), TABLE], nn.functional.embedding),
    Case(
        "padding id", [integers(20, dtype="int32"), TABLE], partial(nn.functional.embedding, padding_idx=-2)
    ),
    Case(
        "lookup table",
        [ragged(integers(11, 1), OFFSETS), TABLE],
        legacy=lambda ids, w: op("lookup_table", W=w, Ids=ids, padding_idx=3),
    ),
    Case("crf", [rows(6), TRANSITION], legacy=crf),
    Case("crf with ties", [ragged(floats(11, 6).round(), OFFSETS), weight(floats(8, 6).round())], legacy=crf),
    Case(
        "crf with labels",
        [rows(6), TRANSITION, ragged(integers(11, 1, high=3), OFFSETS)],
        legacy=lambda x, t, label: crf(x, t, Label=label),
    ),
    Case(
        "crf, padded",
        [STEPS, TRANSITION, PADDED_LENGTHS[:, None]],
        legacy=lambda x, t, n: crf(x, t, Length=n),
    ),
    Case("viterbi", [STEPS, floats(6, 6), PADDED_LENGTHS], paddle.text.viterbi_decode),
    Case(
        "viterbi without ends",
        [STEPS, floats(6, 6), PADDED_LENGTHS.clip(0, 4)],
        partial(paddle.text.viterbi_decode, include_bos_eos_tag=False),
    ),
    Case("ctc", [ragged(integers(11, 1, high=3), OFFSETS)], legacy=ctc),
    Case("ctc of blanks", [ragged(integers(11, 1, high=1), OFFSETS)], legacy=ctc),
    Case(
        "ctc, padded",
        [integers(7, 5, high=3), PADDED_LENGTHS[:, None]],
        legacy=lambda x, n: ctc(x, InputLength=n, blank=1, padding_value=9),
    ),
    Case("gather tree", [integers(4, 2, 3), integers(4, 2, 3, high=3)], nn.functional.gather_tree),
    Case("positions", [STEPS], legacy=lambda x: op("add_position_encoding", X=x, alpha=0.5, beta=2.0)),
)
