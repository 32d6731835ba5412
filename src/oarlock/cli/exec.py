"""`oarlock exec`: run a Python program with the stand-in for `paddle`."""

import os
import sys

import typer

from oarlock.core.errors import OarlockError, quoted

# Everything from the program's name on is the program's own.
CONTEXT_SETTINGS = {
    "allow_extra_args": True,
    "ignore_unknown_options": True,
    "allow_interspersed_args": False,
}


def exec_command(ctx: typer.Context) -> None:
    """Run a program that was written for Paddle Inference, unchanged.

    Give it what you would give python: oarlock exec script.py ARGS, or oarlock exec -m module ARGS.
    """
    from oarlock.compat.package import IMPORT_PATH

    if ctx.args in ([], ["-m"]):
        raise OarlockError("Name a program: oarlock exec script.py, or oarlock exec -m module")
    if not ctx.args[0].startswith("-") and not os.path.exists(ctx.args[0]):  # noqa: PTH110
        raise OarlockError(
            f"The script {quoted(ctx.args[0], 1000)} does not exist; a module needs -m before it"
        )
    # A new interpreter gives the program Python's own argv, tracebacks, signals and exit status.
    path = os.pathsep.join(filter(None, [IMPORT_PATH, os.environ.get("PYTHONPATH")]))
    os.execve(sys.executable, [sys.executable, *ctx.args], os.environ | {"PYTHONPATH": path})
