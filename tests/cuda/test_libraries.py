"""Products by cuBLASLt and cuDNN, and the choice between them and the generated kernels."""

import gc
import threading
import uuid

import numpy as np
import pytest
from support import agreement
from support.gpu_graphs import (
    attention,
    batches,
    check,
    convolutions,
    dense_layers,
    epilogues,
    image,
    on_gpu,
    products_of,
    residual_block,
    windows,
)
from support.networks import W, assert_close, graph_of, inputs_for, run_graph

import oarlock as ol
from oarlock.backends.cuda import product, typical
from oarlock.backends.cuda.tiles import Tile
from oarlock.cli import doctor
from oarlock.core.device import get_device
from oarlock.core.symbolic import symbol
from oarlock.devices.cuda_launch import Recording
from oarlock.graph.guards import Guard
from oarlock.ops.activation import Relu
from oarlock.ops.arithmetic import Add
from oarlock.ops.convolution import Conv2d
from oarlock.ops.matmul import Matmul
from oarlock.runtime.cuda import choice
from oarlock.runtime.cuda.compilation import CudaLowered
from oarlock.runtime.cuda.launcher import Launcher
from oarlock.runtime.cuda.trial import Trial
from oarlock.runtime.cuda.vendor import libraries
from oarlock.runtime.cuda.vendor.cudnn import Cudnn

pytestmark = pytest.mark.filterwarnings("error")  # a library that fails or disagrees gives a warning


@pytest.fixture(autouse=True)
def one_small_tile(monkeypatch):
    monkeypatch.setattr(product, "tiles_for", lambda extents, precision: [Tile(16, 16, 1, precision)])


@pytest.fixture
def forced(gpu, monkeypatch):
    monkeypatch.setenv("OARLOCK_GPU_KERNELS", "libraries")


@pytest.fixture
def unmeasured(gpu, monkeypatch):
    """A GPU for which no verdict is cached."""
    monkeypatch.delenv("OARLOCK_GPU_KERNELS", raising=False)
    monkeypatch.setattr(get_device(gpu), "name", uuid.uuid4().hex)


@pytest.fixture
def switches(mock):
    yield mock
    mock.library_status = mock.library_error = 0


def check_block(run, **sizes):
    graph = graph_of(residual_block)
    arrays = inputs_for(graph, **({"n": 2, "h": 3, "w": 5} | sizes))
    assert_close(run(arrays), run_graph(graph, arrays))


def library_runs(mock, run, **sizes):
    before = mock.matmuls, mock.convolutions
    check_block(run, **sizes)
    return mock.matmuls - before[0], mock.convolutions - before[1]


def let_libraries_win(monkeypatch, wins):
    def seconds(trial, steps):
        return 1 if isinstance(steps[0], Recording) == wins(trial) else 2

    monkeypatch.setattr(Trial, "_seconds", seconds)


@pytest.mark.parametrize(
    "build", [residual_block, dense_layers, windows, batches, convolutions, epilogues, attention]
)
def test_libraries_match_the_reference(forced, build):
    check(build)


@pytest.mark.parametrize(
    ("build", "counts"),
    [(residual_block, (1, 1)), (dense_layers, (5, 0)), (windows, (0, 3)), (batches, (3, 0))],
)
def test_they_take_each_product_that_they_can_describe(mock, forced, build, counts):
    before = mock.matmuls, mock.convolutions
    on_gpu(graph_of(build))(inputs_for(graph_of(build), n=2, h=3, w=5))
    assert (mock.matmuls - before[0], mock.convolutions - before[1]) == counts
    assert mock.descriptors == mock.drafts == 0


@pytest.mark.parametrize("precision", ["float32", "tf32", "float16"])
def test_neither_declines_a_plain_layer(forced, precision, monkeypatch):
    """On hardware, the other tests would pass if they declined everything."""

    def build(b):
        x = image(b, 64)
        y = b.add(Relu(), b.add(Add(), x, b.shift(b.conv(b.activate(b.conv(x, 64)), 64, 3))))
        return [b.shift(b.conv(y, 64, 3)), b.conv(y, 32, 3, stride=2), b.conv(y, 32)]

    monkeypatch.setattr(Launcher, "generated", None)
    arrays = inputs_for(graph_of(build), n=2, h=8, w=8)
    found = on_gpu(graph_of(build), precision)(arrays)
    assert_close(found, run_graph(graph_of(build), arrays), 2e-5 if precision == "float32" else 1e-2)


def test_bias_residual_and_relu_need_no_second_kernel():
    found = [
        (
            call.product.bias is not None,
            call.product.residual is not None,
            call.product.has_relu,
            bool(call.finish),
        )
        for build in (residual_block, dense_layers)
        for call in products_of(graph_of(build))
    ]
    assert found == [
        (True, False, True, False),
        (True, True, True, False),
        (True, False, True, False),
        (True, True, False, False),
        (False, False, False, True),
        (False, False, False, True),
        (False, False, False, False),
    ]


def test_both_ways_read_the_same_weights():
    lowered = CudaLowered(graph_of(lambda b: b.conv(b.add(Relu(), b.conv(image(b, 16), 20, 3)), 16)))
    assert lowered.weights.nbytes == 4 * (20 * 9 * 16 + 16 * 32)  # rows of 20 are padded to 32


@pytest.mark.parametrize("precision", ["float32", "tf32", "float16", "bfloat16"])
def test_each_precision_keeps_its_bits(forced, precision):
    def build(b):
        x, eye = b.input(1, 16, 16, 64), np.eye(64, dtype=np.float32)
        return [
            b.add(Matmul(), x, b.constant(eye)),
            b.add(Conv2d((2, 2)), x, b.constant(eye[:, :, None, None])),
        ]

    x = np.random.default_rng(0).uniform(1, 2, (1, 16, 16, 64)).astype(np.float32)
    found = on_gpu(graph_of(build), precision)([x])
    assert_close(found, [x, x[:, ::2, ::2]], {"float32": 0, "bfloat16": 2**-8}.get(precision, 2**-10))


def test_trials_agree_and_are_held_once(unmeasured, monkeypatch):
    check_block(on_gpu(graph_of(residual_block)))
    monkeypatch.setattr(choice, "Trial", None)
    run = on_gpu(graph_of(residual_block))
    for size in (1, 9, 30):
        check_block(run, h=size)


def test_the_winner_at_the_nearest_size_runs(mock, unmeasured, monkeypatch):
    let_libraries_win(monkeypatch, lambda trial: trial._size(W) > 4)
    run = on_gpu(graph_of(residual_block))
    assert library_runs(mock, run, n=1, h=3, w=5) == (0, 0)
    assert library_runs(mock, run, n=3, h=9, w=9) == (1, 1)
    assert library_runs(mock, run, n=0) == (0, 0)


def test_trials_keep_to_the_sizes_that_a_model_allows(monkeypatch):
    def build(b):
        return b.conv(b.input(symbol("x.0"), 100, W, 4), 4, (1, 65), padding=((0, 0), (0, 0)))

    monkeypatch.setattr(typical, "TIMED", ((1, 64), (1, 224), (8, 224)))
    (region,) = CudaLowered(graph_of(build)).plan.body.nodes
    assert region.op.program.typical_sizes == (
        {"w": 65, "x.0": 1},
        {"w": 224, "x.0": 1},
        {"w": 224, "x.0": 8},
    )


def test_sizes_that_must_be_equal_are_made_so():
    n, a, b = map(symbol, ["x.0", "x.1", "y.0"])
    guards = [Guard(a - b, True, ""), Guard(n - 50, True, ""), Guard(100 - a, False, "")]
    found = typical.typical_sizes(frozenset(["x.0", "x.1", "y.0"]), guards)
    assert found and all(sizes["x.0"] == 50 and sizes["x.1"] == sizes["y.0"] <= 100 for sizes in found)
    assert typical.typical_sizes(frozenset(["x.0"]), [Guard(2 * n - 1, True, "")]) == ()


def test_a_library_that_disagrees_is_not_used(switches, unmeasured, monkeypatch):
    let_libraries_win(monkeypatch, lambda trial: True)
    switches.library_error = 1
    with pytest.warns(UserWarning, match="cu(BLASLt|DNN) and Oarlock disagree"):
        run = on_gpu(graph_of(residual_block))
    assert library_runs(switches, run) == (0, 0)


def test_a_single_nan_is_a_disagreement(unmeasured, monkeypatch):
    def ends_of_result(trial, steps):
        values = np.ones(1000, np.float32)
        values[7] = np.nan if isinstance(steps[0], Recording) else 1
        return values

    monkeypatch.setattr(Trial, "_ends_of_result", ends_of_result)
    with pytest.warns(UserWarning, match="disagree"):
        check_block(on_gpu(graph_of(residual_block)))


def test_a_failure_during_the_trials_is_not_remembered(switches, unmeasured, monkeypatch):
    let_libraries_win(monkeypatch, lambda trial: True)
    switches.library_status = -1
    with pytest.warns(UserWarning, match="could not time.*INTERNAL_ERROR"):
        run = on_gpu(graph_of(residual_block))
    switches.library_status = 0
    assert library_runs(switches, run) == (0, 0)
    assert library_runs(switches, on_gpu(graph_of(residual_block))) == (1, 1)


def test_a_shape_that_a_library_declines_or_fails_on_gets_the_generated_kernel(switches, forced):
    run = on_gpu(graph_of(residual_block))
    switches.library_status = 1
    assert library_runs(switches, run, w=2) == (0, 0)
    switches.library_status = -1
    with pytest.warns(UserWarning, match="failed with CU(BLAS|DNN)_STATUS_INTERNAL_ERROR"):
        assert library_runs(switches, run, w=3) == (0, 0)
    switches.library_status = 0
    assert library_runs(switches, run, w=4) == (1, 1)
    gc.collect()
    assert switches.descriptors == switches.drafts == 0


def test_a_missing_library_leaves_its_products_to_the_generated_kernels(mock, unmeasured, monkeypatch):
    class Absent(Cudnn):
        prefix = "cudnn_absent"

    monkeypatch.setattr(libraries, "Cudnn", Absent)
    let_libraries_win(monkeypatch, lambda trial: True)
    assert library_runs(mock, on_gpu(graph_of(residual_block))) == (1, 0)
    monkeypatch.setenv("OARLOCK_GPU_KERNELS", "libraries")
    with pytest.raises(ol.OarlockError, match=r"cuDNN was not found.*extra `cuda`"):
        on_gpu(graph_of(residual_block))


def test_trials_that_run_out_of_memory_are_held_again(mock, unmeasured, monkeypatch):
    let_libraries_win(monkeypatch, lambda trial: True)
    with monkeypatch.context() as patch:
        patch.setattr("oarlock.runtime.cuda.trial.trial_bytes", lambda *_: mock.capacity)
        with pytest.warns(UserWarning, match="could not time.*Out of memory"):
            run = on_gpu(graph_of(residual_block))
    assert library_runs(mock, run) == (0, 0)
    assert library_runs(mock, on_gpu(graph_of(residual_block))) == (1, 1)


def test_another_thread_may_synchronise_while_products_are_recorded(gpu, forced):
    run, done, errors = on_gpu(graph_of(residual_block)), threading.Event(), []

    def synchronise():
        try:
            while not done.wait(1e-4):
                ol.synchronize(gpu)
        except ol.OarlockError as error:
            errors.append(error)

    (other := threading.Thread(target=synchronise)).start()
    try:
        for width in range(1, 30):
            check_block(run, w=width)
    finally:
        done.set()
        other.join()
    assert errors == []


def test_doctor_names_both(gpu):
    finding = doctor._gpu()
    assert (finding.status, finding.remedy) == ("ok", None)
    assert "cuBLASLt" in finding.detail and "cuDNN" in finding.detail


def test_an_unknown_choice_is_refused(gpu, monkeypatch):
    monkeypatch.setenv("OARLOCK_GPU_KERNELS", "cudnn")
    with pytest.raises(
        ol.OarlockError, match=r"OARLOCK_GPU_KERNELS .* none of fastest, generated, libraries"
    ):
        on_gpu(graph_of(residual_block))


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(8, 16))
def test_random_graphs_match_the_reference(forced, seed):
    agreement.check_seed(seed, lambda graph, precision: [on_gpu(graph, precision)], feeds=2)
