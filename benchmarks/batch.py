"""`oarlock batch` against the bare model on the same cores, and Ray's overhead beside it.

    python benchmarks/batch.py [--files N] [--ray] [resnet50|det]

The bare model gets inputs that are already prepared, and keeps no results. A batch also reads and decodes a JPEG
and writes a .npz for each. Rates leave out start-up, which is given apart.
"""

import argparse
import os
import statistics
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
from PIL import Image
from workloads import FOLDER, PAGE, STANDARD

import oarlock as ol
from oarlock.batch import PortableModel, run_folder

ROUNDS = 7
PICTURES = {  # the size of the files, and the steps that prepare them
    "resnet50": ((500, 375), "[ResizeImage: {resize_short: 256}, CropImage: {size: 224}, NormalizeImage: ]"),
    "det": ((1280, 980), "[DetResizeForTest: {resize_long: 960}, NormalizeImage: ]"),
}


def bare_rate(model, callers, x, count):
    def work(_):
        model(x)

    with ThreadPoolExecutor(callers) as pool:
        list(pool.map(work, range(callers)))
        started = time.perf_counter()
        list(pool.map(work, range(count)))
    return count / (time.perf_counter() - started)


def batch_rate(model, inputs, ray=None):
    """Files a second, and the seconds that the job took beyond what that rate explains."""
    with tempfile.TemporaryDirectory(dir=inputs.parent) as outputs:
        started, ends = time.perf_counter(), []
        for outcome in run_folder(model, inputs, outputs, ray=ray):
            assert outcome.status == "written", outcome
            ends.append(time.perf_counter())
        total = time.perf_counter() - started
    steady = ends[len(ends) // 5 :]
    rate = (len(steady) - 1) / (steady[-1] - steady[0])
    return rate, total - len(ends) / rate


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("name", nargs="?", default="resnet50", choices=PICTURES)
    parser.add_argument("--files", type=int, default=150)
    parser.add_argument("--ray", action="store_true", help="also run on a local Ray")
    options = parser.parse_args()
    (make, shape), (size, steps) = STANDARD[options.name], PICTURES[options.name]
    folder = FOLDER / options.name
    if not (folder / "inference.pdiparams").exists():
        folder.mkdir(parents=True, exist_ok=True)
        make(folder)
    with tempfile.TemporaryDirectory(dir=FOLDER) as scratch:
        (config := Path(scratch, "inference.yml")).write_text(f"PreProcess: {{transform_ops: {steps}}}")
        Image.open(PAGE).convert("RGB").resize(size).save(picture := Path(scratch, "picture.jpg"), quality=90)
        (inputs := Path(scratch, "inputs")).mkdir()
        for index in range(options.files):
            os.link(picture, inputs / f"{index}.jpg")
        portable, together = PortableModel(folder, config=config), ol.load(folder)
        apart, x = portable.load(), np.random.default_rng(0).standard_normal(shape, np.float32)
        cores = together.threads
        contenders = {
            f"bare, one run on {cores} threads": lambda: (bare_rate(together, 1, x, options.files), 0),
            f"bare, {cores} runs on a thread each": lambda: (bare_rate(apart, cores, x, options.files), 0),
            "oarlock batch": lambda: batch_rate(portable, inputs),
        }
        rounds = [{name: measure() for name, measure in contenders.items()} for _ in range(ROUNDS)]
        results = {
            name: [statistics.median(r[name][i] for r in rounds) for i in (0, 1)] for name in contenders
        }
        if options.ray:
            results["oarlock batch --ray local"] = batch_rate(portable, inputs, "local")
    best = max(rate for name, (rate, _) in results.items() if name.startswith("bare"))
    print(f"| {options.name}, {options.files} files | Files a second | Of the best bare rate | Start-up |")
    print("|---|---|---|---|")
    for name, (rate, start_up) in results.items():
        print(
            f"| {name} | {rate:.1f} | {rate / best:.0%} | {f'{max(start_up, 0):.1f} s' if start_up else ''} |"
        )


if __name__ == "__main__":
    main()
