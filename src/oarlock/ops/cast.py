"""Conversion between dtypes."""

from __future__ import annotations

from oarlock.compiler.expr import Expr
from oarlock.graph.op import op
from oarlock.graph.types import Array, DType, TensorType
from oarlock.ops.base import Elementwise


@op("cast")
class Cast(Elementwise):
    dtype: DType

    def infer(self, *types: TensorType) -> TensorType:
        (x,) = types
        return x.with_dtype(self.dtype)

    def reference(self, x: Array) -> Array:
        drops_imaginary = x.dtype.kind == "c" and self.dtype.kind not in "cb"
        return (x.real if drops_imaginary else x).astype(self.dtype)

    def element(self, x: Expr) -> Expr:
        return x.astype(self.dtype)

    def fold_dims(self, x: Array) -> Array | None:
        return x if self.dtype.itemsize >= 4 else None  # a narrower type could wrap a size around
