"""Diagonals, products, einsum, solvers and Fourier transforms, against live Paddle."""

import numpy as np
from support.oracle import Case, dynamic, floats, integers, op, paddle, table

CUBE, WIDE = floats(2, 3, 5), floats(3, 5)
SQUARES = floats(2, 4, 4) + 4 * np.eye(4, dtype="float32")
SIDES = floats(2, 4, 3)
OFFSETS = (0, 1, -2, 7)
linalg, fft = paddle.linalg, paddle.fft

test_diagonals = table(
    Case(
        "triangles",
        [dynamic(CUBE)],
        pir=lambda x: [cut(x, offset) for cut in (paddle.tril, paddle.triu) for offset in OFFSETS],
        legacy=lambda x: [op("tril_triu", X=x, diagonal=-1, lower=lower) for lower in (True, False)],
    ),
    Case("triangle of bools", [CUBE > 0], pir=paddle.triu),
    Case("eye", [dynamic(WIDE)], lambda x: [x + 1, paddle.eye(3, 2), paddle.eye(3, dtype="int64")]),
    Case("eye of a size", [dynamic(WIDE)], pir=lambda x: paddle.eye(*paddle.shape(x).unbind())),
    Case(
        "indices",
        [WIDE],
        pir=lambda x: [x + 1, paddle.tril_indices(4, 3, -1), paddle.triu_indices(3, 5, 1, "int32")],
    ),
    Case(
        "diagonal",
        [dynamic(CUBE, 0, 2)],
        pir=lambda x: [paddle.diagonal(x, offset, *axes) for offset in OFFSETS for axes in ((0, 1), (-1, 1))],
        legacy=lambda x: op("diagonal", Input=x, offset=-1, axis1=2, axis2=0),
    ),
    Case("trace", [CUBE], lambda x: [paddle.trace(x), paddle.trace(x, 1, 1, 2)]),
    Case(
        "diag",
        [dynamic(floats(3)), WIDE],
        pir=lambda x, y: [paddle.diag(x), paddle.diag(x, -2, 7), paddle.diag(y, 3), paddle.diagflat(y, 1)],
        legacy=lambda x, y: [op("diag_v2", X=each, offset=1, padding_value=2.0) for each in (x, y)],
    ),
    Case("diag_embed", [WIDE], lambda x: [paddle.diag_embed(x), paddle.diag_embed(x, -1, 2, 0)]),
    Case(
        "fill_diagonal",
        [floats(8, 3), floats(3, 3, 3)],
        legacy=lambda *inputs: [
            op("fill_diagonal", X=x, value=9.0, offset=offset, wrap=wrap)
            for x in inputs
            for offset, wrap in ((0, False), (0, True), (1, True), (-1, False))
        ],
    ),
    Case(
        "fill with a tensor", [CUBE, floats(3, 2)], pir=lambda x, y: paddle.diagonal_scatter(x, y, -1, 2, 0)
    ),
)

EQUATIONS = {
    "ij,jk->ik": [(3, 4), (4, 5)],
    "bhqd,bhkd->bhqk": [(2, 3, 4, 5), (2, 3, 6, 5)],
    "bqc,bchw->bqhw": [(2, 3, 4), (2, 4, 5, 6)],
    "...ij,...jk->...ki": [(2, 3, 3, 4), (3, 4, 5)],
    "i,j": [(3,), (4,)],
    "i,i->": [(3,), (3,)],
    "ba": [(3, 4)],
    "ijk->j": [(2, 3, 4)],
    "ii": [(4, 4)],
    "iji,j->i": [(3, 2, 3), (2,)],
    "ij,ij->ij": [(3, 1), (3, 4)],
    "ab,cb->c": [(3, 4), (5, 4)],
    "ij,jk,kl->li": [(2, 3), (3, 4), (4, 5)],
}


def einsum(equation, shapes):
    inputs = [floats(*shape, seed=seed) for seed, shape in enumerate(shapes)]
    return Case(equation, [dynamic(inputs[0], 0), *inputs[1:]], lambda *x: paddle.einsum(equation, *x))


test_products = table(
    *(einsum(equation, shapes) for equation, shapes in EQUATIONS.items()),
    Case(
        "dot",
        [WIDE, floats(3, 5, seed=1)],
        pir=lambda x, y: [paddle.dot(x, y), paddle.dot(x[0], y[1])],
        legacy=lambda x, y: op("dot", X=x, Y=y),
    ),
    Case("mv", [dynamic(WIDE, 0), floats(5)], paddle.mv),
    Case(
        "multi_dot",
        [floats(3), WIDE, floats(5, 2), floats(2)],
        lambda *x: [linalg.multi_dot(x[i:j]) for i, j in ((0, 4), (1, 3), (0, 2))],
    ),
    Case(
        "addmm",
        [floats(1, 2), WIDE, floats(5, 2)],
        pir=lambda bias, x, y: paddle.addmm(bias, x, y, 0.5, 2.0),
        legacy=lambda bias, x, y: op("addmm", Input=bias, X=x, Y=y, Alpha=0.5, Beta=2.0),
    ),
    Case("baddbmm", [floats(2, 3, 4), CUBE, floats(2, 5, 4)], pir=lambda *x: paddle.baddbmm(*x, 0.5, 2.0)),
    Case("kron", [integers(2, 3), integers(2, 2, 4)], paddle.kron),
    Case(
        "cross",
        [floats(2, 3, 3), floats(2, 3, 3, seed=1)],
        lambda x, y: [paddle.cross(x, y), paddle.cross(x, y, -1)],
    ),
)

POSITIVE = SQUARES @ SQUARES.transpose(0, 2, 1)
TRIANGLES = [(True, False, False), (False, True, False), (True, True, True), (False, False, True)]

test_solvers = table(
    Case(
        "inverse",
        [dynamic(SQUARES, 0)],
        pir=paddle.inverse,
        legacy=lambda x: op("inverse", "Output", Input=x),
    ),
    Case("solve", [SQUARES, SIDES, floats(4)], pir=lambda a, b, c: [linalg.solve(a, b), linalg.solve(a, c)]),
    Case("legacy solve", [SQUARES, SIDES], legacy=lambda a, b: op("solve", X=a, Y=b)),
    Case(
        "triangular",
        [SQUARES, SIDES],
        lambda a, b: [linalg.triangular_solve(a, b, *way) for way in TRIANGLES],
    ),
    Case("cholesky", [POSITIVE], lambda x: [linalg.cholesky(x), linalg.cholesky(x, True)]),
    Case(
        "cholesky_solve",
        [SIDES, SQUARES],
        lambda b, a: [linalg.cholesky_solve(b, a, up) for up in (False, True)],
    ),
    Case("power", [SQUARES / 4], lambda x: [linalg.matrix_power(x, n) for n in (0, 1, 6, -3)]),
    Case("determinant", [floats(2, 3, 3)], lambda x: [linalg.det(x), linalg.slogdet(x)]),
    Case("sign and logarithm", [floats(2, 3, 3)], pir=paddle._C_ops.slogdet_v2),
    Case(
        "eigh",
        [SQUARES],
        legacy=lambda x: op("eigh", "Eigenvalues", X=x, UPLO="U"),
        pir=lambda x: [linalg.eigvalsh(x, "U"), abs(linalg.eigh(x)[1])],
    ),
    Case("qr", [SIDES], lambda x: [*linalg.qr(x), *linalg.qr(x, "complete"), linalg.qr(x, "r")]),
    Case(
        "svd",
        [SIDES],
        legacy=lambda x: op("svd", "S", X=x),
        pir=lambda x: [abs(part) for full in (False, True) for part in linalg.svd(x, full)],
    ),
    Case(
        "rank",
        [SIDES * np.float32([1, 0.1, 0]), floats(2, low=0)],
        pir=lambda x, limits: [
            linalg.matrix_rank(x),
            linalg.matrix_rank(x, 0.5),
            linalg.matrix_rank(x, limits),
            linalg.matrix_rank(x, atol=0.01, rtol=0.5),
        ],
    ),
    Case("rank of a symmetric matrix", [np.tril(POSITIVE)], lambda x: linalg.matrix_rank(x, 9.0, True)),
    Case("svdvals", [SIDES], pir=linalg.svdvals),
)

SIGNAL = floats(2, 6, 9)
COMPLEX = (SIGNAL + 1j * floats(2, 6, 9, seed=1)).astype("complex64")

test_spectra = table(
    Case("parts", [COMPLEX], lambda z: [paddle.real(z), paddle.imag(z), paddle.angle(z), paddle.conj(z)]),
    Case(
        "complex arithmetic",
        [COMPLEX, SIGNAL],
        pir=lambda z, x: [abs(z), z * z + x, z / 2, z.sum(1), z.exp()],
    ),
    Case("from parts", [SIGNAL, floats(9)], lambda x, y: [paddle.complex(x, y), paddle.angle(y)]),
    Case("pairs", [floats(3, 2), COMPLEX], lambda x, z: [paddle.as_complex(x), paddle.as_real(z)]),
    Case(
        "from reals",
        [dynamic(SIGNAL, 0)],
        legacy=lambda x: op("fft_r2c", X=x, axes=[1], normalization="ortho", forward=True, onesided=True),
        pir=lambda x: [fft.rfft(x), fft.fft2(x), fft.ihfft(x, axis=1, norm="ortho")],
    ),
    Case(
        "complex",
        [COMPLEX],
        legacy=lambda z: op("fft_c2c", X=z, axes=[0, 2], normalization="forward", forward=False),
        pir=lambda z: [fft.fftn(z, norm="forward"), fft.ifft(z, axis=1)],
    ),
    Case(
        "to reals",
        [COMPLEX],
        legacy=lambda z: op("fft_c2r", X=z, axes=[2], normalization="backward", forward=False),
        pir=lambda z: [fft.irfft2(z), fft.irfft(z, 17), fft.hfft(z, norm="ortho")],
    ),
    Case(
        "frame",
        [dynamic(SIGNAL, 1)],
        lambda x: [paddle.signal.frame(x, 4, 2), paddle.signal.frame(x, 2, 1, 0)],
    ),
    Case("overlap_add", [SIGNAL], lambda x: [paddle.signal.overlap_add(x, 4, axis) for axis in (0, -1)]),
    Case(
        "stft",
        [floats(2, 40), floats(8)],
        pir=lambda x, window: paddle._C_ops.stft(x, window, 8, 3, False, True),
        legacy=lambda x, window: op(
            "stft", X=x, Window=window, n_fft=8, hop_length=3, normalized=True, onesided=True
        ),
    ),
)
