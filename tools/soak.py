"""Runs the demo model on changing shapes from many threads, checks every result, and watches resident memory.

It fails on a wrong result, or if memory moves by more than 5% after the first tenth of the runs. Linux only.
"""

import argparse
import mmap
import random
import sys
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

import numpy as np

import oarlock as ol
from oarlock import demo

ROUNDS = 10
LARGEST_BATCH = 3
MOST_DRIFT = 0.05


def resident_bytes():
    return int(Path("/proc/self/statm").read_text().split()[1]) * mmap.PAGESIZE


def count_wrong(model, pixels, wanted, runs, seed):
    rng, widths, wrong = random.Random(seed), list(wanted), 0
    for _ in range(runs):
        batch, width = rng.randint(1, LARGEST_BATCH), rng.choice(widths)
        got, want = model(pixels[:batch, :, :, :width])[0].numpy(), wanted[width][:batch]
        wrong += got.shape != want.shape or not (abs(got - want) < 1e-4).all()
    return wrong


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=100_000)
    parser.add_argument("--threads", type=int, default=8, help="that call the model")
    parser.add_argument("--widths", type=int, default=200, help="how many differ")
    options = parser.parse_args()

    pixels = (
        np.random.default_rng(0).uniform(-1, 1, (LARGEST_BATCH, 3, 32, 8 + options.widths)).astype(np.float32)
    )
    model, reference = ol.load(demo.MODEL, engine="compiled"), ol.load(demo.MODEL, engine="reference")
    wanted = {width: reference(pixels[..., :width])[0].numpy() for width in range(8, 8 + options.widths)}
    share = -(-options.runs // (ROUNDS * options.threads))
    wrong, resident = 0, []
    with ThreadPoolExecutor(options.threads) as pool:
        for done in range(1, ROUNDS + 1):
            seeds = range(done * options.threads, (done + 1) * options.threads)
            wrong += sum(pool.map(partial(count_wrong, model, pixels, wanted, share), seeds))
            resident.append(resident_bytes())
            print(
                f"{done * share * options.threads:9,} runs  {wrong} wrong  {resident[-1] / 1e6:.1f} MB",
                flush=True,
            )
    drift = max(resident) / resident[0] - 1
    print(f"Resident memory grew by at most {drift:.1%} after warming up.")
    return bool(wrong) or drift > MOST_DRIFT


if __name__ == "__main__":
    sys.exit(main())
