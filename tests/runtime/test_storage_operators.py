import numpy as np
import pytest
from support.tensors import (
    GOLDEN,
    assert_same,
    every_dtype,
    every_place,
    golden_array,
    golden_files,
    opened,
    ramp,
)

import oarlock as ol


def run(scope, op, place="cpu", X=(), Out=(), **attrs):
    ol.create_op(op, {"X": X}, {"Out": Out}, attrs).run(scope, opened(place))


@pytest.fixture
def scope():
    return ol.Scope()


@every_place
@pytest.mark.parametrize("held", [False, True])
def test_share_buffer(scope, place, held):
    scope["X1"] = x1 = ol.tensor(ramp((2, 3, 4), "float32"), opened(place))
    scope["X2"] = x2 = ol.tensor(ramp((5, 6), "int64"), place)
    if held:
        scope["Y1"], scope["Y2"] = ol.empty((4, 2), "uint8"), ol.empty(1)
    handles = [scope.get("Y1"), scope.get("Y2")]
    outputs = {"Out": ["Y1", "Y2"], "XOut": ["X1", "X2"]}
    op = ol.create_op("share_buffer", {"X": ["X1", "X2"]}, outputs, {"share_dims_and_dtype": [False, True]})
    op.run(scope, place)
    y1, y2 = handles if held else (scope["Y1"], scope["Y2"])
    assert (y1.allocation, y1.shape, y1.dtype) == (x1.allocation, (4, 2) if held else (0,), x1.dtype)
    assert (y2.allocation, y2.shape, y2.dtype) == (x2.allocation, (5, 6), x2.dtype)
    assert (x1.shape, x2.shape) == ((2, 3, 4), (5, 6))
    assert y1.resize((6, 4)).data_ptr == x1.data_ptr
    assert_same(y1, ramp((6, 4), "float32"))


def test_share_buffer_refuses_without_changing_anything(scope):
    scope["x"], scope["large"] = ol.empty(4), ol.empty(5)
    with pytest.raises(ol.OarlockError, match="share_dims_and_dtype must have as many"):
        run(scope, "share_buffer", X="x", Out="y", share_dims_and_dtype=[True, True])
    with pytest.raises(ol.OarlockError, match="does not fit the 16 bytes"):
        run(scope, "share_buffer", X=["x", "x"], Out=["y", "large"])
    assert "y" not in scope


@every_place
@every_dtype
def test_save_and_load_keep_a_lod_that_does_not_cover_the_rows(scope, place, dtype, tmp_path):
    path = str(tmp_path / "new folder" / "张量")
    scope["x"] = ol.tensor(ramp((3, 10), dtype), opened(place), lod=[[0, 1, 2]])
    scope["y"] = target = ol.empty(0)
    run(scope, "save", place, X="x", file_path=path)
    run(scope, "load", place, Out="y", file_path=path)
    assert (target.place, target.lod) == (place, [[0, 1, 2]])
    assert_same(target, ramp((3, 10), dtype))


@every_place
def test_combined_files(scope, place, tmp_path):
    arrays = {"a": ramp((2, 3), "bfloat16"), "b": ramp((), "int64", 5), "c": ramp((0, 2), "complex64")}
    for name, array in arrays.items():
        scope[name] = ol.tensor(array, opened(place))
    run(scope, "save_combine", place, X=list(arrays), file_path=tmp_path / "all")
    run(scope, "load_combine", place, Out=["A", "B", "C"], file_path=tmp_path / "all")
    for name, array in arrays.items():
        assert_same(scope[name.upper()], array)
    for names in (["p", "q"], ["p", "q", "r", "s"]):
        with pytest.raises(ol.OarlockError, match=f"holds 3 tensor.*names {len(names)}"):
            run(scope, "load_combine", place, Out=names, file_path=tmp_path / "all")
    assert "p" not in scope


@pytest.mark.parametrize("entry", golden_files("tensor"))
def test_the_ops_rewrite_paddles_files(scope, entry, tmp_path):
    run(scope, "load", Out="x", file_path=GOLDEN / entry["path"])
    run(scope, "save", X="x", file_path=tmp_path / "x")
    assert_same(scope["x"], golden_array(entry))
    assert (tmp_path / "x").read_bytes() == (GOLDEN / entry["path"]).read_bytes()


@every_place
@pytest.mark.parametrize("suffix", ["", "_combine"])
@pytest.mark.parametrize("side", ["save", "load"])
def test_casts_to_float16(scope, place, suffix, side, tmp_path):
    scope["x"] = ol.tensor(ramp((3, 2), "int32"), opened(place), lod=[[0, 3]])
    run(scope, f"save{suffix}", place, X="x", file_path=tmp_path / "x", save_as_fp16=side == "save")
    run(scope, f"load{suffix}", place, Out="y", file_path=tmp_path / "x", load_as_fp16=side == "load")
    assert_same(scope["y"], ramp((3, 2), "float16"))
    assert (scope["x"].dtype, scope["y"].lod) == ("int32", [[0, 3]])
    assert ol.load_tensor(tmp_path / "x").dtype == ("float16" if side == "save" else "int32")


@pytest.mark.parametrize("op", ["save", "save_combine"])
def test_overwrite_off_keeps_the_file(scope, op, tmp_path):
    scope["x"] = np.ones(1)
    (tmp_path / "x").write_text("old")
    with pytest.raises(ol.OarlockError, match="overwrite is off"):
        run(scope, op, X="x", file_path=tmp_path / "x", overwrite=False)
    assert (tmp_path / "x").read_text() == "old"


@every_place
def test_seek_reads_a_part_within_bounds(scope, place, tmp_path):
    ol.save_tensor(ramp((4, 5), "int16"), tmp_path / "x")
    run(scope, "load", place, Out="y", file_path=tmp_path / "x", seek=5, shape=[2, 5])
    assert_same(scope["y"], ramp((2, 5), "int16", start=5))
    with pytest.raises(ol.OarlockError, match="reaches past"):
        run(scope, "load", place, Out="y", file_path=tmp_path / "x", seek=11, shape=[2, 5])
    run(scope, "load", place, Out="y", file_path=tmp_path / "x", shape=[2, 5])
    assert scope["y"].shape == (4, 5)


def test_bytes_in_memory_stand_in_for_the_file(scope):
    scope["a"], scope["b"] = ramp((2,), "float64"), ramp((3,), "int8")
    ol.create_op("save_combine", {"X": ["a", "b"]}, {"Y": "bytes"}, {"save_to_memory": True}).run(scope)
    content = scope["bytes"].numpy().tobytes()
    run(scope, "load_combine", Out=["c", "d"], file_path=content, model_from_memory=True)
    assert_same(scope["c"], scope["a"])
    assert_same(scope["d"], scope["b"])


def test_loading_into_a_held_tensor_needs_no_second_copy(scope, tmp_path):
    ol.save_tensor(np.ones(1 << 20, "uint8"), tmp_path / "x")
    scope["x"], pool = ol.empty(0), ol.default_allocator()
    pool.reset_peak()
    before = pool.live_bytes
    run(scope, "load", Out="x", file_path=tmp_path / "x")
    assert pool.peak_bytes - before < 1.1 * (1 << 20)
