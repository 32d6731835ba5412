import pytest
from support.tensors import assert_same, opened, ramp

import oarlock as ol

PLUGIN = """
import ctypes
import oarlock as ol

class Abacus(ol.Device):
    blocks = {}

    def allocate(self, nbytes):
        block = ctypes.create_string_buffer(nbytes)
        self.blocks[ctypes.addressof(block)] = block
        return ctypes.addressof(block)

    def free(self, address):
        del self.blocks[address]

    def copy(self, target, source, nbytes, direction):
        ctypes.memmove(target, source, nbytes)

    def synchronize(self):
        pass
"""


def test_another_package_adds_a_device(tmp_path, monkeypatch):
    (tmp_path / "abacus.py").write_text(PLUGIN)
    (info := tmp_path / "abacus-1.dist-info").mkdir()
    (info / "METADATA").write_text("Name: abacus\nVersion: 1\n")
    (info / "entry_points.txt").write_text(
        "[oarlock.devices]\nabacus = abacus:Abacus\nbroken = absent:Device\n"
    )
    monkeypatch.syspath_prepend(tmp_path)

    array = ramp((2, 3), "int32")
    t = ol.tensor(array, "abacus").to("abacus:1").to(opened("xpu:0")).to("abacus:1")
    ol.save_tensor(t, tmp_path / "file")
    assert t.place == "abacus:1"
    assert_same(ol.load_tensor(tmp_path / "file", "abacus:0"), array)
    with pytest.raises(ol.OarlockError, match=r"broken:0 is not available.*absent"):
        ol.empty(1, place="broken")
