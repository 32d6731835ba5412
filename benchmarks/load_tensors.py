"""Time and peak memory of loading a combined file of tensors, in Oarlock and in Paddle.

    python benchmarks/load_tensors.py [--megabytes 1000] [--tensors 100] [--rounds 5]

Each load is a fresh process, the two take turns, and the file is in the page cache. Imports are not counted.
Linux only, as memory is read from /proc.
"""

import argparse
import json
import re
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import numpy as np

import oarlock as ol


def oarlock_loader(path: str, count: int) -> Callable[[], list]:
    return lambda: ol.load_tensors(path)


def paddle_loader(path: str, count: int) -> Callable[[], list]:
    import paddle

    core = paddle.base.core
    names = [f"t{index}" for index in range(count)]

    def load() -> list:
        tensors = [core.DenseTensor() for _ in names]
        for tensor in tensors:  # it refuses a tensor without memory
            tensor.set(np.zeros(1, "float32"), paddle.CPUPlace())
        core.load_combine_func(path, names, tensors, False, paddle.CPUPlace())
        return tensors

    return load


LOADERS = {"Oarlock": oarlock_loader, "Paddle": paddle_loader}


def memory(field: str) -> int:
    return int(re.findall(rf"{field}:\s*(\d+)", Path("/proc/self/status").read_text())[0]) * 1024


def touch_free_memory(nbytes: int) -> None:
    """Fill and free some memory, in another process so that it does not count towards the peak.

    A virtual machine may give idle memory back to its host. The first touch then costs several times the load,
    and falls on whichever library happens to get those pages.
    """
    subprocess.run([sys.executable, "-c", f"b'1' * {nbytes}"], check=True)


def measure(library: str, path: str, count: int) -> None:
    load = LOADERS[library](path, count)
    touch_free_memory(2 * Path(path).stat().st_size)
    before, start = memory("VmRSS"), time.perf_counter()
    tensors = load()
    seconds, peak = time.perf_counter() - start, memory("VmHWM") - before
    assert np.array(tensors[-1]).flat[-1] == count - 1
    print(json.dumps({"seconds": seconds, "peak": peak}))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--megabytes", type=int, default=1000)
    parser.add_argument("--tensors", type=int, default=100)
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--measure", nargs=2, help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.measure:
        measure(*options.measure, options.tensors)
        return
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "weights.pdiparams")
        size = options.megabytes * 1_000_000 // 4 // options.tensors
        ol.save_tensors((np.full(size, index, "float32") for index in range(options.tensors)), path)
        file_bytes = path.stat().st_size
        results = {library: [] for library in LOADERS}
        for _ in range(options.rounds):
            for library, found in results.items():
                command = [
                    sys.executable,
                    __file__,
                    f"--tensors={options.tensors}",
                    "--measure",
                    library,
                    path,
                ]
                found.append(json.loads(subprocess.check_output(command).splitlines()[-1]))
    print(f"{file_bytes / 1e6:.0f} MB in {options.tensors} tensors, median of {options.rounds}\n")
    print("| | Time | Peak memory over the file's size |\n|---|---|---|")
    for library, found in results.items():
        seconds, peak = (statistics.median(run[key] for run in found) for key in ("seconds", "peak"))
        print(f"| {library} | {seconds * 1000:.0f} ms | {peak / file_bytes:.2f} |")


if __name__ == "__main__":
    main()
