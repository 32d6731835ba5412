"""Conversion between dtypes."""

from oarlock.ops.arithmetic import Cast

__all__ = ["Cast"]
