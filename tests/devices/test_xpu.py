import ctypes
import gc
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from support.tensors import assert_same, ramp, run_python, xpu_mock

import oarlock as ol


@pytest.fixture
def mock():
    return xpu_mock()


def test_copies_in_every_direction(mock):
    array = ramp((3, 5), "float32")
    first = ol.tensor(array, "xpu:0", lod=[[0, 3]])
    second = ol.empty((3, 5), place="xpu:0").copy_from(first).to("xpu:1")
    ol.synchronize("xpu:1")
    assert (second.place, second.lod) == ("xpu:1", [[0, 3]])
    second.numpy()[:] = 0
    assert_same(second, array)
    with pytest.raises(ValueError, match="without a copy"):
        np.asarray(second, copy=False)


def test_memory_goes_back_from_any_thread_and_the_current_device_is_kept(mock):
    pool = ol.default_allocator("xpu:1")
    gc.collect()
    pool.trim()
    before, current = mock.mock_used_bytes(1), ctypes.c_int(-1)
    with ThreadPoolExecutor(1) as thread:
        t = thread.submit(ol.empty, 1024, "uint8", "xpu:1").result()
    assert mock.mock_used_bytes(1) == before + 1024
    del t
    pool.trim()
    mock.xpu_current_device(ctypes.byref(current))
    assert (mock.mock_used_bytes(1), current.value) == (before, 0)


def test_the_pool_is_emptied_before_memory_runs_out(mock):
    ol.empty(30 << 20, "uint8", "xpu:0")
    assert ol.empty(240 << 20, "uint8", "xpu:0").nbytes == 240 << 20
    with pytest.raises(ol.OarlockError, match="Out of memory on xpu:0"):
        ol.empty(1 << 30, "uint8", "xpu:0")
    assert ol.tensor([1], "xpu:0").numpy() == 1


def test_failures_are_named(mock):
    with pytest.raises(ol.OarlockError, match="no xpu:2: 2 XPU"):
        ol.empty(1, place="xpu:2")
    mock.mock_fail_next_copy(-808)
    with pytest.raises(ol.OarlockError, match=r"xpu_memcpy failed on xpu:0 .*808 \(DMA time-out"):
        ol.tensor([1], "xpu:0")


def test_the_library_is_found_on_the_library_path_or_named_as_missing(mock):
    script = """
        import oarlock as ol
        try:
            print(ol.tensor([4], "xpu:0").numpy())
        except ol.OarlockError as error:
            print(error)
    """
    assert run_python(script, LD_LIBRARY_PATH=mock.folder.name) == "[4]"
    assert "0 XPU device" in run_python(script, LD_LIBRARY_PATH=mock.folder.name, XPU_VISIBLE_DEVICES="")
    assert "libxpurt.so on LD_LIBRARY_PATH" in run_python(script)
