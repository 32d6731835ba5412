"""Control flow. These nodes hold blocks; whoever builds one gives its output types."""

from __future__ import annotations

from oarlock.graph.op import Op, op


@op("if")
class If(Op):
    """Input: a one-element bool. Blocks: then and else, without parameters. Outputs: the chosen one's results."""


@op("while")
class While(Op):
    """Inputs: a one-element bool and the loop values. Outputs: the final values.

    The one block takes the loop values, and its results are the next condition and the next values.
    """
