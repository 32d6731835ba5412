import numpy as np
import pytest
from support.tensors import CountingAllocator, assert_same, every_place, opened, ramp

import oarlock as ol


def scope_of(place="cpu", **arrays):
    scope = ol.Scope()
    for name, array in arrays.items():
        scope[name] = ol.tensor(array, opened(place))
    return scope


def add_op(out="z", **attrs):
    return ol.create_op("elementwise_add", {"X": ["x"], "Y": ["y"]}, {"Out": [out]}, attrs)


@every_place
def test_an_op_creates_its_output_on_the_place(place):
    x, y = ramp((2, 3, 4), "float32"), ramp((3,), "float32")
    scope = scope_of(place, x=x, y=y)
    add_op(axis=1).run(scope, place)
    assert scope["z"].place == place
    assert_same(scope["z"], x + y[:, None])


@every_place
@pytest.mark.parametrize("held_shape", [(), (0,), (6,), (100,)])
def test_earlier_handles_see_the_result(place, held_shape):
    scope = scope_of(place, x=ramp((2, 3), "float32"), y=np.float32(1))
    scope["z"] = held = ol.empty(held_shape, "int32", place)
    address = held.data_ptr
    child = scope.new_scope()
    add_op().run(child, place)
    assert child.local_names() == []
    assert scope["z"] is held
    assert_same(held, ramp((2, 3), "float32", start=1))
    assert (held.data_ptr == address) == (held_shape in [(6,), (100,)])


def test_an_output_grows_within_its_own_allocator():
    scope, allocator = scope_of(x=np.ones(9), y=np.ones(9)), CountingAllocator()
    scope["z"] = ol.empty(1, allocator=allocator)
    add_op().run(scope)
    assert scope["z"].data_ptr in allocator.blocks
    assert_same(scope["z"], np.full(9, 2.0))


def test_new_outputs_go_to_the_innermost_scope():
    parent = scope_of(x=[1], y=[2])
    child = parent.new_scope()
    add_op().run(child)
    assert (child.local_names(), "z" in parent) == (["z"], False)


def test_an_op_may_overwrite_its_input_and_run_again_on_other_shapes():
    scope, op = scope_of(x=[1, 2], y=[10]), add_op(out="x")
    op.run(scope)
    op.run(scope)
    assert scope["x"].numpy().tolist() == [21, 22]
    scope["y"] = np.array([[1], [2]])
    op.run(scope)
    assert scope["x"].numpy().tolist() == [[22, 23], [23, 24]]


def test_a_view_op_gives_memory_of_its_own():
    scope = scope_of(x=ramp((2, 3), "float32"))
    ol.create_op("reshape2", {"X": "x"}, {"Out": "y", "XShape": "unused"}, {"shape": [3, -1]}).run(scope)
    assert_same(scope["y"], ramp((3, 2), "float32"))
    assert not scope["y"].shares_buffer_with(scope["x"])
    assert "unused" in scope


def test_settings_given_as_tensors_are_read_on_every_run():
    scope = scope_of(x=ramp((12,), "float32"), shape=np.int32([3, 4]))
    op = ol.create_op("reshape2", {"X": "x", "Shape": "shape"}, {"Out": "y"})
    op.run(scope)
    assert scope["y"].shape == (3, 4)
    scope["shape"].numpy()[:] = [6, 2]
    op.run(scope)
    assert scope["y"].shape == (6, 2)


def test_slots_of_several_variables():
    scope = scope_of(a=[[1, 2]], b=[[3, 4]])
    ol.create_op("concat", {"X": ["a", "b"]}, {"Out": "c"}, {"axis": 0}).run(scope)
    ol.create_op("split", {"X": "c"}, {"Out": ["left", "right"]}, {"axis": 1, "num": 2}).run(scope)
    assert [scope[name].numpy().tolist() for name in ("left", "right")] == [[[1], [3]], [[2], [4]]]


def test_attributes_that_are_left_out_have_paddles_defaults():
    scope = scope_of(x=np.ones((2, 1, 3, 3), "float32"), w=np.ones((1, 1, 2, 2), "float32"))
    ol.create_op("conv2d", {"Input": "x", "Filter": "w"}, {"Output": "y"}).run(scope)
    ol.create_op("reduce_sum", {"X": "y"}, {"Out": "y"}).run(scope)
    ol.create_op("tril_triu", {"X": "y"}, {"Out": "y"}).run(scope)
    assert scope["y"].numpy().tolist() == [[[8, 8], [0, 8]]]


def test_a_sequence_op_validates_the_lod():
    scope = ol.Scope()
    scope["x"] = x = ol.tensor(np.ones((3, 2), "float32"), lod=[[0, 1, 3]])
    op = ol.create_op("sequence_pool", {"X": "x"}, {"Out": "y", "MaxIndex": "unused"}, {"pooltype": "SUM"})
    op.run(scope)
    assert scope["y"].numpy().tolist() == [[1, 1], [2, 2]]
    for lod in ([[0, 1, 2]], [[0, 4, 3]], [[1, 2, 3]], [[0, 1, 2**63]], [[]], []):
        x.lod = lod
        with pytest.raises(ol.OarlockError, match=r"LoD|offsets"):
            op.run(scope)


def test_an_op_without_inputs():
    scope = ol.Scope()
    ol.create_op("fill_constant", outputs={"Out": "x"}, attrs={"shape": [2], "value": 3.0, "dtype": 3}).run(
        scope
    )
    assert_same(scope["x"], np.int64([3, 3]))


def test_the_names_of_paddle_3():
    scope = scope_of(x=ramp((2, 3), "float32"))
    ol.create_op("add", {"x": "x", "y": "x"}, {"out": "y"}).run(scope)
    ol.create_op("transpose", {"x": "y"}, {"out": "z"}, {"perm": [1, 0]}).run(scope)
    assert_same(scope["z"], ramp((2, 3), "float32", step=2).T)


@pytest.mark.parametrize("shape", [(), (0, 3)])
def test_scalars_and_empty_tensors(shape):
    scope = scope_of(x=np.ones(shape, "float32"), y=np.ones(shape, "float32"))
    add_op().run(scope)
    assert_same(scope["z"], np.full(shape, 2, "float32"))


def test_lod_and_layout_are_carried():
    scope = ol.Scope()
    scope["x"] = ol.tensor(ramp((3, 2), "float32"), lod=[[0, 1, 3]], layout="NHWC")
    ol.create_op("relu", {"X": "x"}, {"Out": "y"}).run(scope)
    assert (scope["y"].lod, scope["y"].layout) == ([[0, 1, 3]], "NHWC")


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (("elementwise_ad",), "Did you mean 'elementwise_add'"),
        (("share_bufer",), "Did you mean 'share_buffer'"),
        ((3,), "type is a string"),
        (("relu", {"Input": "x"}, {"Out": "y"}), "no input 'Input'. It has X"),
        (("relu", {"X": "x"}, {"Output": "y"}), "no output 'Output'. Did you mean 'Out'"),
        (("relu", {"X": "x"}), "no outputs"),
        (("elementwise_add", {"X": "x"}, {"Out": "z"}), "input 'Y' is missing"),
        (("transpose2", {"X": "x"}, {"Out": "z"}), "attribute 'axis' is missing"),
        (("transpose2", {"X": "x"}, {"Out": "z"}, {"axis": "first"}), "expected int"),
        (("relu", {"X": [1]}, {"Out": "y"}), "map slots to variable names"),
        (("relu", {"X": "x"}, {"Out": "y"}, [1]), "must be a dict"),
        (("elementwise_add", {"X": "x", "Y": "y"}, {"Out": "z"}, {"axes": 1}), "Did you mean 'axis'"),
        (("save", {"X": "x"}, None, {"filepath": "f"}), "Did you mean 'file_path'"),
        (("save", {"X": "x"}), "'file_path' is missing"),
        (("save", {"X": ["x", "y"]}, None, {"file_path": "f"}), "takes one variable, not 2"),
        (("load", None, {"Out": "x"}, {"file_path": "f", "seek": "3"}), "expected int"),
    ],
)
def test_names_are_checked_when_the_op_is_made(arguments, message):
    with pytest.raises(ol.OarlockError, match=message):
        ol.create_op(*arguments)


def test_a_failed_run_names_the_op_and_changes_nothing():
    scope = scope_of(x=np.ones(2), z=[7])
    with pytest.raises(ol.OarlockError, match="'elementwise_add': The scope has no variable 'y'"):
        add_op().run(scope)
    scope["y"] = np.ones(3)
    with pytest.raises(ol.OarlockError, match=r"'elementwise_add'.*2.*3"):
        add_op().run(scope)
    assert scope["z"].numpy().tolist() == [7]


def test_a_read_only_output_is_never_written():
    scope, frozen = scope_of(x=[1], y=[2]), np.array([7])
    frozen.flags.writeable = False
    scope["z"] = frozen
    with pytest.raises(ol.OarlockError, match="'z' is read-only"):
        add_op().run(scope)
    assert frozen == 7
