"""Matrix products."""

from __future__ import annotations

import numpy as np

from oarlock.core.symbolic import Dim
from oarlock.graph.guards import require, require_equal
from oarlock.graph.op import Op, op
from oarlock.graph.types import Array, TensorType
from oarlock.ops.base import broadcast_shapes, same_dtype


@op("matmul")
class Matmul(Op):
    """[..., M, K] times [..., K, N]; the leading axes broadcast. Transposes and vectors are the importer's job."""

    def infer(self, a: TensorType, b: TensorType) -> TensorType:
        require(min(a.rank, b.rank) >= 2, f"both factors must be matrices, but are {a} and {b}")
        require_equal(a.shape[-1], b.shape[-2], "the inner sizes of a matrix product")
        batch = broadcast_shapes([a.shape[:-2], b.shape[:-2]])
        return TensorType((*batch, a.shape[-2], b.shape[-1]), same_dtype([a, b]))

    def reference(self, a: Array, b: Array) -> Array:
        return np.asarray(np.matmul(a, b), a.dtype)

    def flops(self, a: TensorType, b: TensorType) -> Dim:
        return 2 * self.infer(a, b).size * a.shape[-1]
