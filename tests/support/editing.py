"""Changed copies of the sample models, and PIR programs written from nothing."""

import json
import shutil
from contextlib import contextmanager

from support.golden import GOLDEN


def copy_of(model, folder):
    """A sample such as "v331/convnet", in `folder`."""
    return shutil.copytree(GOLDEN / "models" / model, folder, dirs_exist_ok=True)


@contextmanager
def editing_pir(path):
    document = json.loads(path.read_bytes())
    yield document
    path.write_text(json.dumps(document))


def ops_of(document, name=None):
    ops = document["program"]["regions"][0]["blocks"][0]["ops"]
    return ops if name is None else [op for op in ops if op["#"] == name]


@contextmanager
def editing_desc(path):
    """A ProgramDesc in Paddle's own message class."""
    from paddle.base.proto.framework_pb2 import ProgramDesc

    program = ProgramDesc.FromString(path.read_bytes())
    yield program
    path.write_bytes(program.SerializeToString())


def named(items, name):
    (item,) = (item for item in items if item.name == name)
    return item


def tensor_type(shape, dtype="f32"):
    return {"#": "0.t_dtensor", "D": [{"#": f"0.t_{dtype}"}, list(shape), "NCHW", [], 0]}


def _attribute(value):
    if isinstance(value, list):
        return {"#": "0.a_array", "D": [_attribute(item) for item in value]}
    return {
        "#": {str: "0.a_str", int: "0.a_i64", float: "0.a_f64", bool: "0.a_bool"}[type(value)],
        "D": value,
    }


class Pir:
    """Values are their ids. What is declared of them, other than of inputs, is only a hint to the reader."""

    def __init__(self):
        self.ops, self.count = [], 0

    def op(self, op_type, *operands, declared=(), element="f32", regions=(), **attrs):
        self.count += 1
        self.ops.append(
            {
                "#": op_type if "." in op_type else f"1.{op_type}",
                "I": [{"%": operand} for operand in operands],
                "O": [{"%": self.count, "TT": tensor_type(declared, element)}],
                "A": [{"N": name, "AT": _attribute(value)} for name, value in attrs.items()],
                "regions": [{"blocks": [{"args": [], "ops": ops}]} for ops in regions],
            }
        )
        return self.count

    def data(self, name, shape, element="f32"):
        return self.op("data", declared=shape, element=element, name=name)

    def integers(self, *values):
        return self.op("full_int_array", declared=[len(values)], value=list(values), dtype="int64")

    def block(self, fill):
        """The ops that `fill` adds, ending in a yield of the value that it returns."""
        outer, self.ops = self.ops, []
        self.op("2.yield", fill())
        inner, self.ops = self.ops, outer
        return inner

    def finish(self, output):
        self.op("fetch", output, name="out", col=0)
        program = {"regions": [{"blocks": [{"args": [], "ops": self.ops}]}]}
        return json.dumps({"base_code": {"magic": "pir", "version": 4}, "program": program}).encode()
