"""What the generated code may assume about the machine that runs it."""

from __future__ import annotations

import functools
import os
import platform
import sys
from collections.abc import Iterable
from dataclasses import dataclass

from oarlock.core.errors import OarlockError, quoted

_AVX2 = ("avx", "avx2", "fma")
_AVX512 = (*_AVX2, "avx512f", "avx512vl", "avx512bw", "avx512dq")
X86_LEVELS = {"sse2": (), "avx": ("avx",), "avx2": _AVX2, "avx512": _AVX512}  # poorest first


@dataclass(frozen=True, init=False)
class Target:
    arch: str
    bits: int
    os: str
    features: frozenset[str]

    def __init__(self, arch: str = "x86", bits: int = 64, os: str = "linux", features: Iterable[str] = ()):
        for name, value in {"arch": arch, "bits": bits, "os": os, "features": frozenset(features)}.items():
            object.__setattr__(self, name, value)

    @staticmethod
    def host() -> Target:
        """This machine. `OARLOCK_CPU` caps the instruction set on x86."""
        machine = platform.machine().lower()
        bits = 64 if sys.maxsize > 2**32 else 32
        if machine not in ("x86_64", "amd64", "i386", "i686"):
            return Target("arm" if machine in ("aarch64", "arm64") else machine, bits, sys.platform)
        features = _x86_features()
        if cap := os.environ.get("OARLOCK_CPU"):
            if cap not in X86_LEVELS:
                raise OarlockError(
                    f"OARLOCK_CPU is {quoted(cap)}, but must be one of {', '.join(X86_LEVELS)}"
                )
            features &= set(X86_LEVELS[cap])
        return Target("x86", bits, sys.platform, features)

    @property
    def lanes(self) -> int:
        """float32 values in a vector register."""
        return 16 if "avx512f" in self.features else 8 if "avx" in self.features else 4

    @property
    def registers(self) -> int:
        if self.bits == 32:
            return 8
        return 32 if self.arch == "arm" or "avx512f" in self.features else 16


@functools.cache
def _x86_features() -> frozenset[str]:
    # NumPy asks the CPU and the OS; /proc/cpuinfo would describe the host of an emulator.
    from numpy._core._multiarray_umath import __cpu_features__

    present = {name.lower().replace("fma3", "fma") for name, found in __cpu_features__.items() if found}
    return frozenset(next(level for level in reversed(X86_LEVELS.values()) if present.issuperset(level)))
