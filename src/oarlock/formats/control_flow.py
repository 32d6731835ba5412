"""Paddle's branches and loops."""

from oarlock.formats.translator import BlockOps

CONTROL_FLOW: BlockOps = {}
