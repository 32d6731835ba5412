import copy
import gc
import pickle

import ml_dtypes
import numpy as np
import pytest
from support.tensors import CountingAllocator, assert_same, every_dtype, every_place, opened, ramp, run_python

import oarlock as ol
from oarlock.core.tensor import as_tensor


@every_dtype
@every_place
@pytest.mark.parametrize("shape", [(), (0, 3), (2, 3)])
def test_holds_every_dtype_and_rank(dtype, place, shape):
    array = ramp(shape, dtype, start=1)
    t = ol.tensor(array, opened(place))
    assert (t.shape, t.dtype, t.place, t.nbytes) == (shape, array.dtype, place, array.nbytes)
    assert t.data_ptr and dtype in repr(t)
    assert_same(t.numpy(), array)
    assert_same(t.to("cpu"), array)


def test_tensor_copies_and_numpy_is_a_view():
    array = np.zeros(3, np.float32)
    t = ol.tensor(array)
    t.numpy()[0] = 1
    np.asarray(t)[1] = 2
    np.array(t)[2] = 3
    assert t.numpy().tolist() == [1, 2, 0]
    assert not array.any()
    assert t.to("cpu") is t


def test_as_tensor_borrows_only_dense_native_aligned_memory():
    array = np.arange(12, dtype=np.float32).reshape(3, 4)
    assert as_tensor(array).data_ptr == array.ctypes.data
    unaligned = np.frombuffer(b"\0" + array.tobytes(), np.float32, offset=1).reshape(3, 4)
    for awkward in (
        array.T,
        array[:, ::-1],
        array.astype(">f4"),
        unaligned,
        np.broadcast_to(array, (2, 3, 4)),
    ):
        t = as_tensor(awkward)
        assert not t.shares_buffer_with(array) and t.data_ptr % 64 == 0
        assert_same(t, awkward.astype(np.float32))


@pytest.mark.parametrize("spelling", ["bfloat16", ml_dtypes.bfloat16, np.dtype(ml_dtypes.bfloat16)])
def test_dtype_spellings(spelling):
    assert ol.empty(2, spelling).dtype == ml_dtypes.bfloat16
    assert ol.tensor([1, 2], dtype=spelling).numpy().tolist() == [1, 2]


@pytest.mark.parametrize(
    ("spelling", "standard"),
    [
        ("cpu", "cpu"),
        ("CPU:0", "cpu"),
        ("gpu", "cuda:0"),
        (" gpu:3", "cuda:3"),
        ("cuda_pinned", "cuda_pinned"),
    ],
)
def test_place_spellings(spelling, standard):
    assert ol.Place(spelling) == standard == pickle.loads(pickle.dumps(ol.Place(standard)))
    assert (ol.Place("xpu", 2).kind, ol.Place("xpu", 2).device_id) == ("xpu", 2)


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: ol.empty((2, -1)), "negative"),
        (lambda: ol.empty((2.5,)), "sequence of integers"),
        (lambda: ol.empty((1 << 40, 1 << 40)), "past the limit"),
        (lambda: ol.empty((0, 1 << 40, 1 << 40)), "past the limit"),
        (lambda: ol.empty((1,) * 17), "at most 16"),
        (lambda: ol.empty(1, "flaot32"), "Did you mean 'float32'"),
        (lambda: ol.empty(1, object), "cannot hold"),
        (lambda: ol.empty(1, place="cdua:0"), "Did you mean 'cuda'"),
        (lambda: ol.empty(1, place="cuda:-1"), "not a place"),
        (lambda: ol.empty(1, place="cpu:1"), "only one"),
        (lambda: ol.empty(1, place=0), "not a place"),
        (lambda: ol.empty(1, layout="HWC"), "no layout"),
        (lambda: ol.empty(1, allocator=CountingAllocator), "instance"),
        (lambda: ol.tensor("text"), "array of numbers"),
        (lambda: ol.tensor(None), "array of numbers"),
        (lambda: ol.tensor([[1], [2, 3]]), "array of numbers"),
        (lambda: ol.tensor([1], lod=[0, 1]), "list of lists"),
        (lambda: ol.tensor([1], lod=[[0, -1]]), "unsigned"),
        (lambda: ol.Tensor(np.ones(3), 3), "ol.tensor"),
        (lambda: ol.Tensor(ol.empty(3).allocation, 4), "needs 16 bytes"),
    ],
)
def test_refuses(make, message):
    with pytest.raises(ol.OarlockError, match=message):
        make()


@every_place
def test_resize_keeps_a_large_enough_allocation(place):
    t = ol.tensor(ramp((2, 3), "int32"), opened(place))
    address = t.data_ptr
    assert t.resize((2,)).data_ptr == t.resize((3, 2)).data_ptr == address
    t.resize((100,))
    assert t.data_ptr != address
    assert t.numpy()[:6].tolist() == [0, 1, 2, 3, 4, 5]


def test_a_view_outlives_the_growth_of_its_tensor():
    t = ol.tensor([1, 2, 3])
    view = t.numpy()
    t.resize(1000).numpy()[:] = 0
    ol.tensor([7, 7, 7])
    assert view.tolist() == [1, 2, 3]


@every_place
def test_copy_from_crosses_places_in_place(place):
    source = ol.tensor(ramp((2, 2), "int16"), opened(place), lod=[[0, 2]], layout="NHWC")
    target = ol.empty((4, 4), "float32")
    address = target.data_ptr
    target.copy_from(source)
    assert (target.data_ptr, target.place, target.lod, target.layout) == (address, "cpu", [[0, 2]], "NHWC")
    assert_same(target, source)


def test_a_copy_from_an_array_keeps_what_arrays_lack():
    t = ol.tensor(ramp((2, 2), "int16"), lod=[[0, 2]], layout="NHWC")
    t.copy_from(np.ones((2, 2), "int16"))
    assert (t.layout, t.lod, t.numpy().sum()) == ("NHWC", [[0, 2]], 4)
    t.copy_from(np.ones(3))
    assert (t.layout, t.lod, t.shape) == ("NHWC", [], (3,))


def test_lod_is_kept_as_given_and_not_aliased():
    t = ol.tensor(np.zeros((3, 10)), lod=[np.array([0, 1, 2]), []])
    t.lod[0].append(9)
    assert t.lod == [[0, 1, 2], []]
    assert "lod=[[0, 1, 2], []]" in repr(t)


def test_copies_and_pickles_hold_their_own_memory():
    t = ol.tensor(ramp((2, 3), "bfloat16"), lod=[[0, 2]], layout="NHWC")
    for twin in (copy.copy(t), copy.deepcopy(t), pickle.loads(pickle.dumps(t))):
        assert_same(twin, t)
        assert (twin.lod, twin.layout, twin.shares_buffer_with(t)) == ([[0, 2]], "NHWC", False)


def test_release_runs_once_when_the_last_holder_goes():
    allocator = CountingAllocator()
    t = ol.empty((4,), allocator=allocator)
    address = t.data_ptr
    holders = [t.numpy()[1:], ol.Tensor(t.allocation, 2, "int8"), np.from_dlpack(t), t.__dlpack__()]
    del t
    while holders:
        assert allocator.released == []
        holders.pop()
    gc.collect()
    assert allocator.released == [address]


def test_growth_uses_the_same_allocator():
    allocator = CountingAllocator()
    assert ol.empty(0, allocator=allocator).resize(100).data_ptr in allocator.blocks
    assert len(allocator.released) == 2


@pytest.mark.parametrize(("offset", "shortfall"), [(1, 0), (0, 1)])
def test_a_bad_allocation_is_refused_and_released(offset, shortfall):
    block, released = np.zeros(64, np.uint8), []

    class Bad(ol.Allocator):
        def allocate(self, nbytes):
            return ol.Allocation(
                block.ctypes.data + offset, nbytes - shortfall, release=lambda: released.append(1)
            )

    with pytest.raises(ol.OarlockError, match=r"Bad\.allocate returned"):
        ol.empty(4, allocator=Bad())
    gc.collect()
    assert released == [1]


def test_scopes_look_up_through_parents():
    scope = ol.Scope()
    scope["weight"] = weight = ol.tensor([1])
    child = scope.new_scope()
    assert child["weight"] is weight and child.local_names() == []
    child["weight"] = child["own"] = np.ones(2)
    assert scope["weight"] is weight and "own" not in scope and list(child) == ["weight", "own"]
    del child["weight"]
    assert child["weight"] is weight
    with pytest.raises(ol.OarlockError, match="of its own"):
        del child["weight"]
    with pytest.raises(KeyError, match="Did you mean 'weight'"):
        child["wieght"]


def test_importing_is_light_and_quiet():
    printed = run_python("""
        import sys, threading
        import oarlock as ol
        ol.tensor([1.0]).numpy()
        slow = {"google", "rich", "typer", "yaml", "PIL", "oarlock.ops", "oarlock.compiler"}
        print(slow & set(sys.modules), threading.active_count())
    """)
    assert printed == "set() 1"
