"""NVIDIA's driver, through its own bindings. Every status is checked here."""

import functools
import importlib
import os
from typing import Any

from oarlock.core.errors import OarlockError

_OLDEST_DRIVER = 12000
_NO_GPU = "check that `nvidia-smi` lists a GPU, and that CUDA_VISIBLE_DEVICES does not hide it"
_USE_SPAWN = 'start processes with multiprocessing\'s "spawn" method, or fork before the first use of CUDA'
_OLD_DRIVER = "update NVIDIA's driver to 525 or later"
_RESTART = "the GPU cannot be used again until this process is restarted"
_ADVICE = {
    "CUDA_ERROR_NO_DEVICE": _NO_GPU,
    "CUDA_ERROR_STUB_LIBRARY": "the libcuda.so that was found is a stub; take its folder off LD_LIBRARY_PATH",
    "CUDA_ERROR_NOT_INITIALIZED": f"if this process was forked from one that uses CUDA, {_USE_SPAWN}",
    "CUDA_ERROR_SYSTEM_DRIVER_MISMATCH": "NVIDIA's driver was updated while it was loaded; reboot",
    "CUDA_ERROR_DEVICE_UNAVAILABLE": "another process has the GPU to itself",
    "CUDA_ERROR_ILLEGAL_ADDRESS": _RESTART,
    "CUDA_ERROR_MISALIGNED_ADDRESS": _RESTART,
    "CUDA_ERROR_LAUNCH_FAILED": _RESTART,
}


class OutOfMemoryError(OarlockError, MemoryError):
    pass


def bindings(name: str) -> Any:
    """A module of `cuda.bindings`."""
    try:
        return importlib.import_module(f"cuda.bindings.{name}")
    except ImportError:
        raise OarlockError('CUDA needs NVIDIA\'s wheels: run pip install "oarlock[cuda]"') from None


class Driver:
    """`api` has the driver's types and constants. Its functions are reached through `call`."""

    def __init__(self) -> None:
        self.api, self._process = bindings("driver"), os.getpid()
        try:
            self.call("cuInit", 0)
        except RuntimeError:
            raise OarlockError(
                "CUDA needs NVIDIA's driver, and libcuda.so.1 was not found: install the driver (525 or later), "
                "or start the container with access to a GPU"
            ) from None
        version = self.call("cuDriverGetVersion")
        if version < _OLDEST_DRIVER:
            raise OarlockError(f"The driver is for CUDA {version // 1000}, and 12 is needed: {_OLD_DRIVER}")

    @property
    def is_inherited(self) -> bool:
        """Whether this process is a fork of the one that opened the driver, and so owns nothing in it."""
        return os.getpid() != self._process

    def check_process(self) -> None:
        if self.is_inherited:
            raise OarlockError(f"CUDA cannot be used after a fork: {_USE_SPAWN}")

    def call(self, function: str, *arguments: object) -> Any:
        """The function's result, if it has one."""
        self.check_process()
        status, *results = getattr(self.api, function)(*arguments)
        if not int(status):
            return results[0] if results else None
        if status.name == "CUDA_ERROR_OUT_OF_MEMORY":
            raise OutOfMemoryError(f"Out of memory in CUDA's {function}: free some of the GPU's memory")
        advice = f": {_ADVICE[status.name]}" if status.name in _ADVICE else ""
        raise OarlockError(f"CUDA's {function} failed with {status.name}{advice}")


@functools.cache
def driver() -> Driver:
    return Driver()
