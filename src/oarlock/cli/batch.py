"""`oarlock batch`"""

import sys
import time
from contextlib import closing
from pathlib import Path
from typing import Annotated

from typer import Argument, Exit, Option

from oarlock.cli import options
from oarlock.cli.terminal import complain, duration, print_json, progress, say
from oarlock.core.files import as_path


def batch(
    model: options.ModelPath,
    input_dir: Annotated[Path, Argument(help="A folder of pictures, .npy or .npz files, at any depth.")],
    output: Annotated[Path, Option("--output", "-o", metavar="DIR", help="The folder for the results.")],
    ray: Annotated[
        str | None, Option(metavar="ADDRESS", help="Run on Ray Data: local, auto or HOST:PORT.")
    ] = None,
    workers: Annotated[
        int | None,
        Option(min=1, max=4096, metavar="N", help="Files at work at once; by default, enough for the cores."),
    ] = None,
    threads: Annotated[int, Option(min=1, metavar="N", help="Threads for each of those.")] = 1,
    json: options.Json = False,
    params: options.Params = None,
    place: options.Place = "cpu",
    precision: options.Precision = "float32",
    engine: options.Engine = "auto",
    config: options.Config = None,
    size: options.Size = None,
    multiple: options.Multiple = None,
    scale: options.Scale = None,
    mean: options.Mean = None,
    std: options.Std = None,
    bgr: options.Bgr = False,
) -> None:
    """Run a model on each file of a folder, and save a .npz for each.

    The result for a.png is a.png.npz. A second run skips what is done. A bad file is named, the rest go on,
    and the exit status is 1.
    """
    from oarlock.batch import PortableModel, run_folder
    from oarlock.batch.files import input_files

    portable = PortableModel(
        model,
        params,
        place=place,
        threads=threads,
        precision=precision,
        engine=engine,
        config=config,
        _directions=options.directions(size, multiple, scale, mean, std, bgr),
    )
    outcomes = run_folder(portable, input_dir, output, workers=workers, ray=ray)
    total = sum(1 for _ in input_files(as_path(input_dir), as_path(output))) if sys.stderr.isatty() else None
    counts, failures = dict.fromkeys(("written", "skipped", "failed"), 0), []
    started = time.perf_counter()
    with progress("Running") as report, closing(outcomes):
        report(0, total)
        for done, outcome in enumerate(outcomes, 1):
            counts[outcome.status] += 1
            if outcome.error:
                complain("error", outcome.error)
                if json:
                    failures.append({"file": str(outcome.source), "error": outcome.error})
            report(done, total)
    seconds = time.perf_counter() - started
    if json:
        print_json({**counts, "seconds": seconds, "failures": failures})
    else:
        rate = f" ({counts['written'] / seconds:,.1f} a second)" if counts["written"] else ""
        say(
            f"{', '.join(f'{count:,} {status}' for status, count in counts.items())}, in {duration(seconds)}{rate}"
        )
    if counts["failed"]:
        raise Exit(1)
