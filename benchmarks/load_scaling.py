"""How the time to load a model grows with its ops, up to ten times those of the largest usual detectors.

    python benchmarks/load_scaling.py [--engine reference] [--shape chain] [OPS ...]

A chain is made of residual blocks that compute their own shapes, as exported transformers do. In a fan, every block
reads the input and all the results are alive until one last op joins them. Each load has an empty cache. The times
are CPU time, with the C compiler's apart.
"""

import argparse
import os
import sys
import tempfile
from pathlib import Path

import oarlock as ol

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))
from support.editing import Pir


def block(pir: Pir, x: int, weight: int) -> int:
    sizes = pir.op("slice", pir.op("shape64", x), pir.integers(0), pir.integers(2), axes=[0])
    heads = pir.op("concat", pir.op("0.combine", sizes, pir.integers(4, -1)), pir.integers(0))
    y = pir.op("softmax", pir.op("reshape", pir.op("matmul", x, weight), heads), axis=-1)
    return pir.op("add", x, pir.op("relu", pir.op("reshape", y, pir.integers(0, 0, 32))))


def program(shape: str, ops: int) -> bytes:
    pir, results = Pir(), []
    x, weight = pir.data("x", [-1, -1, 32]), pir.data("weight", [32, 32])
    while len(pir.ops) < ops:
        if shape == "chain":
            x = block(pir, x, weight)
        else:
            weight = pir.op("tanh", weight)
            results.append(block(pir, x, weight))
    return pir.finish(pir.op("add_n", pir.op("0.combine", *results)) if results else x)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("ops", nargs="*", type=int, default=[5_000, 15_000, 50_000])
    parser.add_argument("--engine", default="compiled", choices=["reference", "compiled"])
    parser.add_argument("--shape", action="append", choices=["chain", "fan"])
    args = parser.parse_args()
    ol.load(program("chain", 10), engine=args.engine)  # imports are no part of it
    for shape in args.shape or ["chain", "fan"]:
        for ops in args.ops:
            data = program(shape, ops)
            with tempfile.TemporaryDirectory() as os.environ["OARLOCK_CACHE_DIR"]:
                before = os.times()
                ol.load(data, engine=args.engine)
                spent = [end - start for start, end in zip(before, os.times(), strict=True)]
            own, compiler = sum(spent[:2]), sum(spent[2:4])
            print(
                f"{shape:5} {ops:7,} ops  {own:6.2f} s + {compiler:6.2f} s in the compiler  "
                f"{(own + compiler) / ops * 1e6:5.0f} microseconds an op",
                flush=True,
            )


if __name__ == "__main__":
    main()
