"""Solvers and factorisations of stacks of matrices, by NumPy's LAPACK."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, Literal

import numpy as np

from oarlock.core.errors import OarlockError
from oarlock.core.symbolic import Dim, minimum
from oarlock.graph.guards import require, require_equal
from oarlock.graph.op import Op, op
from oarlock.graph.types import Array, TensorType
from oarlock.ops.base import broadcast_shapes, same_dtype


def _matrix_size(x: TensorType, *, is_square: bool) -> tuple[Dim, Dim]:
    require(x.rank >= 2, f"the input must hold matrices, but is {x}")
    require(x.dtype.char in "fdFD", f"the matrices must be float32, float64 or complex, but are {x.dtype}")
    if is_square:
        require_equal(x.shape[-2], x.shape[-1], "the rows and columns of a square matrix")
    return x.shape[-2], x.shape[-1]


def _reals(x: TensorType, *sizes: Dim) -> TensorType:
    return TensorType((*x.shape[:-2], *sizes), np.dtype(x.dtype.char.lower()))


def _matrices(x: TensorType, *sizes: Dim) -> TensorType:
    return x.with_shape((*x.shape[:-2], *sizes))


@contextmanager
def _lapack() -> Iterator[None]:
    try:
        yield
    except np.linalg.LinAlgError as error:
        raise OarlockError(f"it cannot be computed for this input: {str(error).lower()}") from None


@op("solve")
class Solve(Op):
    """The `x` of `a @ x == b`. The leading axes broadcast."""

    def infer(self, a: TensorType, b: TensorType) -> TensorType:
        (size, _), (rows, columns) = _matrix_size(a, is_square=True), _matrix_size(b, is_square=False)
        require_equal(size, rows, "the rows of both sides")
        return TensorType(
            (*broadcast_shapes([a.shape[:-2], b.shape[:-2]]), rows, columns), same_dtype([a, b])
        )

    def reference(self, a: Array, b: Array) -> Array:
        with _lapack():
            return np.linalg.solve(a, b[(None,) * (a.ndim - b.ndim)])  # or NumPy 1 takes `b` for vectors


@op("factorise")
class Factorise(Op):
    """The function of this name in `numpy.linalg`. `cholesky` and `eigh` read the lower triangle.

    Unless they are `full`, the factors of `qr` and `svd` meet along the matrix's shorter side.
    """

    kind: Literal["det", "slogdet", "cholesky", "eigh", "qr", "svd"]
    full: bool = False

    def infer(self, x: TensorType) -> TensorType | tuple[TensorType, ...]:
        rows, columns = _matrix_size(x, is_square=self.kind not in ("qr", "svd"))
        shorter = minimum(rows, columns)
        left, right = (rows, columns) if self.full else (shorter, shorter)
        types: dict[str, TensorType | tuple[TensorType, ...]] = {
            "det": _matrices(x),
            "slogdet": (_matrices(x), _reals(x)),
            "cholesky": x,
            "eigh": (_reals(x, rows), x),
            "qr": (_matrices(x, rows, left), _matrices(x, left, columns)),
            "svd": (_matrices(x, rows, left), _reals(x, shorter), _matrices(x, right, columns)),
        }
        return types[self.kind]

    def reference(self, x: Array) -> Any:
        settings = {"qr": ["complete" if self.full else "reduced"], "svd": [self.full]}
        with _lapack():
            return getattr(np.linalg, self.kind)(x, *settings.get(self.kind, []))  # type: ignore[misc]
