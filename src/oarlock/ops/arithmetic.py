"""Elementwise arithmetic."""

from __future__ import annotations

from oarlock.compiler.expr import Expr
from oarlock.graph.op import op
from oarlock.graph.types import Array
from oarlock.ops.base import Elementwise


@op("add")
class Add(Elementwise):
    def reference(self, x: Array, y: Array) -> Array:
        return x + y

    def element(self, x: Expr, y: Expr) -> Expr:
        return x + y

    fold_dims = reference


@op("multiply")
class Multiply(Elementwise):
    def reference(self, x: Array, y: Array) -> Array:
        return x * y

    def element(self, x: Expr, y: Expr) -> Expr:
        return x * y

    fold_dims = reference
