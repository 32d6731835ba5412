"""Kunlun XPU memory, through the vendor's `libxpurt.so`. Not yet run on hardware."""

import ctypes
import functools
import os
from collections.abc import Iterator
from contextlib import contextmanager
from ctypes import POINTER, byref, c_int, c_uint64, c_void_p
from typing import Any

from oarlock.core.device import Device, Direction
from oarlock.core.errors import OarlockError
from oarlock.core.place import Place

_LIBRARY_NAMES = ("libxpurt.so", "libxpurt.so.2")
_PARAMETERS: dict[str, list[Any]] = {
    "xpu_device_count": [POINTER(c_int)],
    "xpu_current_device": [POINTER(c_int)],
    "xpu_set_device": [c_int],
    "xpu_malloc": [POINTER(c_void_p), c_uint64, c_int],
    "xpu_free": [c_void_p],
    "xpu_memcpy": [c_void_p, c_void_p, c_uint64, c_int],
    "xpu_memcpy_peer": [c_int, c_void_p, c_int, c_void_p, c_uint64],
    "xpu_wait": [c_void_p],
}
_COPY_KIND = {Direction.TO_HOST: 0, Direction.TO_DEVICE: 1, Direction.ON_DEVICE: 2}
_MAIN_MEMORY = 0
_FIRST_SIMULATOR_ID = 64
_FIRST_XPU_STATUS = 700  # lower ones are errno values
_OUT_OF_DEVICE_MEMORY = 705
_MEANING = {
    701: "invalid device",
    702: "not initialised",
    703: "no device",
    705: "out of device memory",
    706: "out of host memory",
    707: "bad parameter",
    712: "unsupported",
    713: "the device was left in error",
    714: "kernel exception",
    715: "kernel time-out",
    808: "DMA time-out",
    809: "DMA aborted, usually for a bad address",
}


@functools.cache
def _runtime() -> ctypes.CDLL:
    failures = []
    for name in _LIBRARY_NAMES:
        try:
            library = ctypes.CDLL(name)
            for function, parameters in _PARAMETERS.items():
                getattr(library, function).argtypes = parameters
        except (OSError, AttributeError) as error:
            failures.append(error)
        else:
            return library
    raise OarlockError(
        "XPU places need Kunlun's runtime: install it and put the folder of libxpurt.so on "
        f"LD_LIBRARY_PATH ({failures[0]})"
    )


class XpuDevice(Device):
    dlpack_code = 14  # DLPack has no code for Kunlun; this is the one that Paddle uses

    def __init__(self, place: Place) -> None:
        super().__init__(place)
        self._library = _runtime()
        count = c_int()
        if os.environ.get("XPU_VISIBLE_DEVICES", "all").strip():  # the runtime mishandles a blank list
            self._call("xpu_device_count", byref(count))
        if place.device_id >= count.value:
            raise OarlockError(f"There is no {place}: {count.value} XPU device(s) are visible")

    def allocate(self, nbytes: int) -> int:
        address = c_void_p()
        with self._selected():
            self._call("xpu_malloc", byref(address), nbytes, _MAIN_MEMORY)
        if not address.value:
            raise MemoryError
        return address.value

    def free(self, address: int) -> None:
        with self._selected():
            self._call("xpu_free", address)

    def copy(self, target: int, source: int, nbytes: int, direction: Direction) -> None:
        with self._selected():
            self._call("xpu_wait", None)
            self._call("xpu_memcpy", target, source, nbytes, _COPY_KIND[direction])

    def copy_from_peer(self, target: int, peer: Device, source: int, nbytes: int) -> None:
        if not isinstance(peer, XpuDevice):
            super().copy_from_peer(target, peer, source, nbytes)
            return
        peer.synchronize()
        with self._selected():
            self._call("xpu_wait", None)
            self._call("xpu_memcpy_peer", self.place.device_id, target, peer.place.device_id, source, nbytes)

    def synchronize(self) -> None:
        with self._selected():
            self._call("xpu_wait", None)

    @contextmanager
    def _selected(self) -> Iterator[None]:
        """Make this the thread's device for a while. Whoever was using another one finds it unchanged."""
        previous = c_int()
        self._call("xpu_current_device", byref(previous))
        self._call("xpu_set_device", self.place.device_id)
        try:
            yield
        finally:
            self._call("xpu_set_device", previous.value % _FIRST_SIMULATOR_ID)

    def _call(self, function: str, *arguments: object) -> None:
        status = abs(getattr(self._library, function)(*arguments))
        if status == _OUT_OF_DEVICE_MEMORY and function == "xpu_malloc":
            raise MemoryError
        if status:
            meaning = os.strerror(status) if status < _FIRST_XPU_STATUS else _MEANING.get(status, "unknown")
            raise OarlockError(f"{function} failed on {self.place} with status {status} ({meaning})")
