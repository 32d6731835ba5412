"""PIR programs of a few ops, as bytes, that each provoke one kind of trouble."""

from support.editing import Pir, tensor_type


def of(function, **inputs):
    """`function(pir, *inputs)` gives the output. Each input is a shape, or a shape and an element type."""
    pir = Pir()
    specs = (spec if isinstance(spec, tuple) else (spec,) for spec in inputs.values())
    return pir.finish(
        function(pir, *(pir.data(name, *spec) for name, spec in zip(inputs, specs, strict=True)))
    )


def addition():
    return of(lambda pir, x, y: pir.op("relu", pir.op("add", x, y)), x=[-1, -1], y=[-1, -1])


def lookup():
    return of(
        lambda pir, ids, table: pir.op("embedding", ids, table, padding_idx=-1),
        ids=([-1], "i64"),
        table=[-1, 4],
    )


def endless_loop():
    """Multiplies a square matrix by itself for as long as `flag` says, which is for ever."""

    def looping(pir, x, flag):
        pir.count += 1
        carried = pir.count
        outer, pir.ops = pir.ops, []
        pir.op("2.yield", flag, pir.op("tanh", pir.op("matmul", carried, carried)))
        body, pir.ops = pir.ops, outer
        result = pir.op("while", flag, x, regions=[body])
        pir.ops[-1]["regions"][0]["blocks"][0]["args"] = [{"#": carried, "TT": tensor_type([-1, -1])}]
        return result

    def squared(pir, x, flag):
        return looping(pir, pir.op("matmul", x, x, transpose_y=True), flag)

    return of(squared, x=[-1, 8], flag=([1], "bool"))
