"""How the time to load a model grows with its ops, up to ten times those of the largest usual detectors.

    python benchmarks/load_time.py [--engine compiled] [OPS ...]

The model is a chain of residual blocks that compute their own shapes, as exported transformers do. Each load has an
empty cache.
"""

import argparse
import os
import sys
import tempfile
import time
from pathlib import Path

import oarlock as ol

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))
from support.editing import Pir


def program(ops: int) -> bytes:
    pir = Pir()
    x, weight = pir.data("x", [-1, -1, 32]), pir.data("weight", [32, 32])
    while len(pir.ops) < ops:
        sizes = pir.op("slice", pir.op("shape64", x), pir.integers(0), pir.integers(2), axes=[0])
        heads = pir.op("concat", pir.op("0.combine", sizes, pir.integers(4, -1)), pir.integers(0))
        y = pir.op("softmax", pir.op("reshape", pir.op("matmul", x, weight), heads), axis=-1)
        x = pir.op("add", x, pir.op("relu", pir.op("reshape", y, pir.integers(0, 0, 32))))
    return pir.finish(x)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("ops", nargs="*", type=int, default=[5_000, 15_000, 50_000])
    parser.add_argument("--engine", default="reference", choices=["reference", "compiled"])
    args = parser.parse_args()
    ol.load(program(10), engine="reference")  # imports are no part of it
    for ops in args.ops:
        data = program(ops)
        with tempfile.TemporaryDirectory() as os.environ["OARLOCK_CACHE_DIR"]:
            start = time.perf_counter()
            ol.load(data, engine=args.engine)
            seconds = time.perf_counter() - start
        print(f"{ops:7,} ops  {seconds:6.2f} s  {seconds / ops * 1e6:5.0f} microseconds an op", flush=True)


if __name__ == "__main__":
    main()
