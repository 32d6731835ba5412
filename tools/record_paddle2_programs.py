"""Write tests/data/paddle2 from tests/support/programs.py. Run it with paddlepaddle 2.6.2.

Paddle 3 can no longer convert most Python control flow into a .pdmodel, so the tests keep these exports.
"""

import sys
import tempfile
from pathlib import Path

from paddle.base.proto.framework_pb2 import ProgramDesc

TESTS = Path(__file__).parents[1] / "tests"


def main() -> None:
    sys.path.insert(0, str(TESTS))
    from support import programs

    folder = TESTS / "data" / "paddle2"
    folder.mkdir(exist_ok=True)
    for function in programs.IN_PADDLE_2:
        with tempfile.TemporaryDirectory() as scratch:
            programs.save(function, Path(scratch, "model"))
            program = ProgramDesc.FromString(Path(scratch, "model.pdmodel").read_bytes())
        for op in (op for block in program.blocks for op in block.ops):
            for attr in [attr for attr in op.attrs if attr.name == "op_callstack"]:  # it holds file paths
                op.attrs.remove(attr)
        (folder / f"{function.__name__}.pdmodel").write_bytes(program.SerializeToString())


if __name__ == "__main__":
    main()
