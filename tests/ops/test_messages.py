"""Pooling by segment and message passing, against live Paddle."""

import numpy as np
from support.oracle import Case, dynamic, floats, paddle, table

graphs = paddle.geometric
NODES, POOLINGS = dynamic(floats(5, 3), 0), ("sum", "mean", "max", "min")
EDGES = [dynamic(np.array([0, 1, 2, 0, 4, 4])), dynamic(np.array([1, 1, 3, 0, 1, 3]))]

test_messages = table(
    Case(
        "segments",
        [NODES, dynamic(np.array([0, 0, 2, 2, 2]))],
        lambda x, ids: [getattr(graphs, f"segment_{how}")(x, ids) for how in POOLINGS],
    ),
    Case(
        "from nodes", [NODES, *EDGES], lambda *inputs: [graphs.send_u_recv(*inputs, how) for how in POOLINGS]
    ),
    Case("into more rows", [NODES, *EDGES], lambda *inputs: graphs.send_u_recv(*inputs, out_size=7)),
    Case(
        "with edges",
        [NODES, floats(6, 2, 1), *EDGES],
        lambda *inputs: [graphs.send_ue_recv(*inputs, *way) for way in (("add", "mean"), ("mul", "max"))],
    ),
    Case("from both ends", [NODES, floats(5, 1), *EDGES], lambda *inputs: graphs.send_uv(*inputs, "mul")),
)
