"""The kernel registry, keyed by `backend.op.dtype.layout`."""

from oarlock.kernels.launcher import Launcher, get
from oarlock.kernels.registry import keys
from oarlock.kernels.user import register, unregister

__all__ = ["Launcher", "get", "keys", "register", "unregister"]
