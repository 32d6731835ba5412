import numpy as np
import pytest
from support.tensors import CountingAllocator, assert_same, opened, ramp

import oarlock as ol


@pytest.fixture
def add():
    return ol.kernels.get("cpu.add.float32.any")


def test_writes_into_a_preallocated_output(add):
    allocator = CountingAllocator()
    a, b, c = (ol.empty((1, 2), "float32", layout="NHWC", allocator=allocator) for _ in range(3))
    a.numpy()[:], b.numpy()[:], address = 1, 2, c.data_ptr
    assert add.tensor_inputs == 2
    assert add(a, b, out=c) is c
    assert (c.data_ptr, c.layout, len(allocator.blocks)) == (address, "NHWC", 3)
    assert allocator.blocks[address].view("float32").tolist() == [3, 3]


def test_the_context_allocates(add):
    allocator, x = CountingAllocator(), ol.tensor(np.ones(2, "float32"), lod=[[0, 2]], layout="NHWC")
    result = add(x, x, context=ol.Context("cpu", allocator=allocator))
    assert (list(allocator.blocks), result.layout, result.lod) == ([result.data_ptr], "NHWC", [[0, 2]])
    assert result.numpy().tolist() == [2, 2]
    del result
    assert allocator.released == list(allocator.blocks)


def test_shapes_are_inferred_only_when_they_change(add):
    counts = []
    for size in (2, 2, 3, 3, 2):
        assert add(ramp((size,), "float32"), np.float32(1)).shape == (size,)
        counts.append(add.inference_count)
    assert counts == [1, 1, 2, 2, 3]


def test_out_may_be_an_input_or_a_numpy_view(add):
    x, matrix = ol.tensor(np.float32([1, 2])), np.zeros((2, 2), "float32")
    add(x, x, out=x)
    add(x, x, out=matrix[:, 1])
    assert matrix.tolist() == [[0, 4], [0, 8]]


def test_attributes_go_by_keyword():
    result = ol.kernels.get("cpu.transpose.int32.any")(ramp((2, 3), "int32"), order=[1, 0])
    assert_same(result, ramp((2, 3), "int32").T)


def test_other_layouts_and_devices_fall_back():
    add = ol.kernels.get("xpu.add.float32.NHWC")
    x = ol.tensor(np.float32([1, 2]), opened("xpu:1"))
    result = add(x, x)
    assert (add.key, result.place, result.numpy().tolist()) == ("cpu.add.float32.any", "xpu:1", [2, 4])


def test_every_listed_op_has_a_launcher():
    keys = [key for key in ol.kernels.keys() if ".float32." in key]  # noqa: SIM118
    assert {"cpu.add.float32.any", "cpu.conv2d.float32.NHWC"} <= set(keys)
    assert [ol.kernels.get(key).key for key in keys] == keys


@pytest.mark.parametrize(
    ("key", "message"),
    [
        ("cpu.conv2d.float32.NCHW", "there are cpu.conv2d.float32.NHWC"),
        ("cpu.addd.float32.any", "Did you mean 'cpu.add.float32.any'"),
        ("cpu.zzzzz.float32.any", "such as cpu.add.float32.any"),
        ("cpu.add.float33.any", "float33"),
        ("add", "expected backend.op.dtype.layout"),
    ],
)
def test_a_miss_names_what_exists(key, message):
    with pytest.raises(ol.OarlockError, match=message):
        ol.kernels.get(key)


ONES = np.ones(2, "float32")


@pytest.mark.parametrize(
    ("inputs", "options", "message"),
    [
        ([ONES], {}, "takes 2 tensor input"),
        ([ONES, np.ones(3, "float32")], {}, "2.*3"),
        ([np.ones(2), np.ones(2)], {}, "takes float32, but was given float64"),
        ([ONES, ONES], {"out": np.ones(3, "float32")}, "`out` is float32"),
        ([ONES, ONES], {"out": np.broadcast_to(ONES, 2)}, "read-only"),
        ([ONES, ONES], {"axis": 1}, "no attribute 'axis'"),
        ([ONES, ONES], {"context": "cpu"}, "must be a Context"),
    ],
)
def test_bad_calls_are_refused(add, inputs, options, message):
    with pytest.raises(ol.OarlockError, match=f"cpu.add.float32.any: .*{message}"):
        add(*inputs, **options)


def test_a_miss_for_a_maths_function_names_its_kernel():
    with pytest.raises(ol.OarlockError, match=r"call cpu\.unary\.float32\.any with function='sqrt'"):
        ol.kernels.get("cpu.sqrt.float32.any")
    root = ol.kernels.get("cpu.unary.float32.any")(np.float32([9]), function="sqrt")
    assert root.numpy().tolist() == [3]


def test_a_foreign_output_with_gaps_is_refused(add):
    class Foreign:
        __dlpack__ = np.zeros(4, "float32")[::2].__dlpack__

    with pytest.raises(ol.OarlockError, match="`out` cannot be written in place"):
        add(np.ones(2, "float32"), np.ones(2, "float32"), out=Foreign())


@pytest.mark.parametrize(("kernel", "infer"), [(3, lambda x: x), (lambda x: x, (2, 3))])
def test_what_is_no_function_is_refused_when_registered(kernel, infer):
    with pytest.raises(ol.OarlockError, match="must be functions"):
        ol.kernels.register("cpu.odd.float32.any", infer=infer)(kernel)
    assert not ol.kernels.keys("odd")
