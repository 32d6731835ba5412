"""Working memory for native runs. It is kept between them, since fresh pages fault on first touch."""

from __future__ import annotations

import mmap
from contextlib import suppress

import numpy as np

from oarlock.core.errors import OarlockError

_HUGE_PAGE = 1 << 21
_HEADROOM = 1.25  # pages that are never touched cost nothing
_PATIENCE = 32  # runs in a row that need under a quarter of an arena before it is given back
_SMALL = 1 << 24  # not worth giving back


class Arena:
    """A private mapping, so that it returns to the system when dropped, whatever `malloc` would do."""

    def __init__(self, nbytes: int) -> None:
        self.nbytes, self.idle_runs = int(nbytes * _HEADROOM), 0
        try:
            self._pages = mmap.mmap(-1, self.nbytes + _HUGE_PAGE, flags=mmap.MAP_PRIVATE)
        except (OSError, MemoryError):
            raise OarlockError(
                f"Out of memory: this run needs {nbytes:,} bytes for its intermediate values"
            ) from None
        if nbytes >= _HUGE_PAGE // 2:
            with suppress(AttributeError, OSError):
                self._pages.madvise(mmap.MADV_HUGEPAGE)
        self.address = -(-np.frombuffer(self._pages, np.uint8).ctypes.data // _HUGE_PAGE) * _HUGE_PAGE


class Arenas:
    """One for each run that is going on. There is no lock, which a fork could leave held."""

    def __init__(self) -> None:
        self._spare: list[Arena] = []

    def take(self, nbytes: int) -> Arena:
        with suppress(IndexError):
            arena = self._spare.pop()
            arena.idle_runs = arena.idle_runs + 1 if arena.nbytes > max(4 * nbytes, _SMALL) else 0
            if arena.nbytes >= nbytes and arena.idle_runs < _PATIENCE:
                return arena
            del arena
        return Arena(nbytes)

    def give_back(self, arena: Arena) -> None:
        self._spare.append(arena)
