"""The element types of a tensor, and the numbers that Paddle's files give them."""

from typing import Any, TypeAlias

import ml_dtypes
import numpy as np
import numpy.typing as npt

from oarlock.core.errors import OarlockError, quoted, suggestion

DType: TypeAlias = np.dtype[Any]
Array: TypeAlias = npt.NDArray[Any]

BFLOAT16: DType = np.dtype(ml_dtypes.bfloat16)
FLOAT8_E4M3FN: DType = np.dtype(ml_dtypes.float8_e4m3fn)
FLOAT8_E5M2: DType = np.dtype(ml_dtypes.float8_e5m2)

DTYPE_OF_NUMBER: dict[int, DType] = {
    0: np.dtype("bool"),
    1: np.dtype("int16"),
    2: np.dtype("int32"),
    3: np.dtype("int64"),
    4: np.dtype("float16"),
    5: np.dtype("float32"),
    6: np.dtype("float64"),
    19: np.dtype("uint64"),  # size_t, which is read but never written
    20: np.dtype("uint8"),
    21: np.dtype("int8"),
    22: BFLOAT16,
    23: np.dtype("complex64"),
    24: np.dtype("complex128"),
    32: FLOAT8_E4M3FN,
    33: FLOAT8_E5M2,
    36: np.dtype("uint16"),
    37: np.dtype("uint32"),
    38: np.dtype("uint64"),
}
NUMBER_OF_DTYPE: dict[DType, int] = {dtype: number for number, dtype in DTYPE_OF_NUMBER.items()}
DTYPES: dict[str, DType] = {dtype.name: dtype for dtype in NUMBER_OF_DTYPE}

_BY_SPELLING: dict[object, DType] = {
    spelling: dtype for name, dtype in DTYPES.items() for spelling in (name, dtype, dtype.type)
}


def as_dtype(dtype: Any) -> DType:
    """The dtype that a name, a NumPy dtype or a scalar type stands for, in native byte order."""
    try:
        return _BY_SPELLING[dtype]
    except (KeyError, TypeError):
        pass
    try:
        name = "None" if dtype is None else np.dtype(dtype).name
    except (TypeError, ValueError, SyntaxError):
        name = str(dtype)
    if name not in DTYPES:
        advice = suggestion(name, DTYPES) or f" The dtypes are {', '.join(DTYPES)}."
        raise OarlockError(f"A tensor cannot hold the dtype {quoted(name)}.{advice}")
    return DTYPES[name]


def dtype_of_number(number: int) -> DType:
    """The dtype that Paddle's VarType enum calls `number`."""
    if number not in DTYPE_OF_NUMBER:
        raise OarlockError(f"{number} is not one of Paddle's dtype numbers")
    return DTYPE_OF_NUMBER[number]


def is_float(dtype: DType) -> bool:
    """Whether `dtype` is a real floating type. `dtype.kind` cannot tell for bfloat16 and fp8."""
    return dtype.kind == "f" or dtype in (BFLOAT16, FLOAT8_E4M3FN, FLOAT8_E5M2)
