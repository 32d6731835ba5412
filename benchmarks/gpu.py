"""Oarlock against PyTorch on one GPU, at equal precision, with the inputs already there.

PyTorch runs channels-last and is replayed as a CUDA graph. The contestants take turns, and each run is waited for.
"""

import argparse
import copy
import statistics
import sys
import time
from collections.abc import Callable

import torch
from gpu_networks import NETWORKS, graph_of, network

import oarlock as ol
from oarlock.graph.graph import Graph
from oarlock.runtime.engine import Engine, Options
from oarlock.runtime.loader import Loader, compile_graph

PLACE = "cuda:0"
BATCHES = (1, 32)
TOLERANCES = {"float32": 1e-3, "tf32": 1e-1, "float16": 1e-1}  # relative L2 distance from PyTorch in float32
ROUNDS, RUNS = 5, 30
Run = Callable[[], object]


class GraphLoader(Loader):
    def __init__(self, graph: Graph, precision: str) -> None:
        super().__init__(None, Options(ol.Place(PLACE), 1, precision, "compiled"))
        self._graph = graph

    def engine(self, shapes: object = None) -> Engine:
        return compile_graph(self._graph, self.options)


def in_pytorch(
    module: torch.nn.Module, x: torch.Tensor, precision: str
) -> tuple[torch.nn.Module, torch.Tensor]:
    torch.backends.cudnn.allow_tf32 = torch.backends.cuda.matmul.allow_tf32 = precision != "float32"
    dtype = torch.float16 if precision == "float16" else torch.float32
    module = copy.deepcopy(module).to(PLACE, dtype).to(memory_format=torch.channels_last)
    return module, x.to(dtype, memory_format=torch.channels_last) if x.ndim == 4 else x.to(dtype)


def captured(module: Callable, x: torch.Tensor) -> Run:
    side = torch.cuda.Stream()
    torch.cuda.synchronize()
    with torch.cuda.stream(side):
        for _ in range(3):
            module(x)
    torch.cuda.synchronize()
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        result = module(x)
    return lambda: (graph.replay(), module, x, result)  # the graph holds only their addresses


def median_milliseconds(runs: dict[str, Run]) -> dict[str, float]:
    times: dict[str, list[float]] = {name: [] for name in runs}
    for _ in range(ROUNDS):
        for name, run in runs.items():
            for _ in range(RUNS):
                start = time.perf_counter()
                run()
                torch.cuda.synchronize()
                times[name].append(time.perf_counter() - start)
    return {name: 1e3 * statistics.median(found) for name, found in times.items()}


def race(name: str, precision: str, with_compile: bool) -> list[tuple[float, float]]:
    """Prints a row for each batch size, and returns its ratio and its distance."""
    module, shape, rows = network(name), NETWORKS[name][1], []
    model = ol.Model(GraphLoader(graph_of(module, shape), precision))
    for batch in BATCHES:
        x = torch.randn(batch, *shape, device=PLACE)
        exact, exact_x = in_pytorch(module, x, "float32")
        wanted, given = exact(exact_x), ol.from_dlpack(x)
        distance = float((torch.from_dlpack(model(given)[0]) - wanted).norm() / wanted.norm())
        theirs, their_x = in_pytorch(module, x, precision)
        runs = {"oarlock": lambda given=given: model(given), "pytorch": captured(theirs, their_x)}
        if with_compile:
            torch.compiler.reset()
            runs["compiled"] = captured(torch.compile(theirs, dynamic=False), their_x)
        ms = median_milliseconds(runs)
        rows.append((ms["pytorch"] / ms["oarlock"], distance))
        compiled = f"{ms['compiled']:.3f}" if with_compile else "not run"
        cells = name, batch, precision, f"{ms['oarlock']:.3f}", f"{ms['pytorch']:.3f}", compiled
        print("|", " | ".join(map(str, cells)), f"| {rows[-1][0]:.2f}x | {distance:.1e} |", flush=True)
    return rows


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--networks", nargs="+", choices=NETWORKS, default=list(NETWORKS))
    parser.add_argument("--precisions", nargs="+", choices=TOLERANCES, default=list(TOLERANCES))
    parser.add_argument("--compile", action="store_true", help="also time torch.compile, which takes minutes")
    arguments = parser.parse_args()
    if not torch.cuda.is_available():
        sys.exit("PyTorch sees no GPU")
    torch.backends.cudnn.benchmark = True
    torch.set_grad_enabled(False)
    print(f"{torch.cuda.get_device_name()}, PyTorch {torch.__version__}; median ms")
    is_right = True
    for precision in arguments.precisions:
        print("\n| Network | Batch | Precision | Oarlock | PyTorch | torch.compile | Ratio | Distance |")
        print("|---" * 8 + "|")
        rows = [row for name in arguments.networks for row in race(name, precision, arguments.compile)]
        ratios = [ratio for ratio, _ in rows]
        print(f"\nGeometric mean {statistics.geometric_mean(ratios):.2f}x, least {min(ratios):.2f}x")
        is_right &= all(distance <= TOLERANCES[precision] for _, distance in rows)
    if not is_right:
        sys.exit("Oarlock's outputs are too far from PyTorch's")


if __name__ == "__main__":
    main()
