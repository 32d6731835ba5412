"""Runs the command line in this process, and makes small models for it to run."""

import contextlib
import io
import json
import sys
from dataclasses import dataclass
from unittest import mock

import numpy as np
import yaml

from oarlock.cli.main import main

DEMO_TEXT = "2718-2818 31.4159"


@dataclass
class Done:
    status: int
    out: str
    err: str

    @property
    def json(self):
        return json.loads(self.out, parse_constant=_refuse)


def _refuse(constant):
    raise AssertionError(f"{constant} is not JSON")


def oarlock(*arguments, status=0):
    out, err = io.StringIO(), io.StringIO()
    with (
        mock.patch.object(sys, "argv", ["oarlock", *map(str, arguments)]),
        contextlib.redirect_stdout(out),
        contextlib.redirect_stderr(err),
    ):
        try:
            main()
        except SystemExit as end:
            done = Done(end.code, out.getvalue(), err.getvalue())
    assert done.status == status, done
    return done


def refusal(*arguments):
    """The message of a command that fails as a user's error should: one line, and nothing else."""
    done = oarlock(*arguments, status=1)
    assert done.out == "" and done.err.startswith("error: ") and done.err.count("\n") == 1, done
    return done.err


def export(folder, build, config=None, format="pir", **shapes):
    """Have Paddle save `build(paddle, *inputs)`, for float32 inputs of these names and shapes."""
    import paddle

    from support.oracle import static_mode

    with static_mode(format):
        program = paddle.static.Program()
        with paddle.static.program_guard(program, paddle.static.Program()):
            inputs = [paddle.static.data(name, shape, "float32") for name, shape in shapes.items()]
            outputs = build(paddle, *inputs)
        executor = paddle.static.Executor(paddle.CPUPlace())
        paddle.static.save_inference_model(
            str(folder / "inference"), inputs, outputs, executor, program=program
        )
    if config:
        (folder / "inference.yml").write_text(yaml.safe_dump(config, allow_unicode=True), encoding="utf-8")
    return folder


def line_array(width=64, seed=0):
    """An input for the demo model."""
    return np.random.default_rng(seed).uniform(-1, 1, (1, 3, 32, width)).astype(np.float32)
