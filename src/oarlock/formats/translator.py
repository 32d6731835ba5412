"""Walks a program's ops, keeping the value that each variable holds."""

from __future__ import annotations

from collections import ChainMap
from collections.abc import Callable, Mapping

from oarlock.core.errors import OarlockError, UnsupportedError, quoted
from oarlock.core.limits import MAX_OPS
from oarlock.formats import table
from oarlock.formats.arguments import Ragged, Site
from oarlock.formats.program import Block, Kind, Op, Program, Vocabulary
from oarlock.ops.arrays import NewArray
from oarlock.ops.builder import Builder

BlockOps = Mapping[tuple[Vocabulary, str], Callable[["Translator", Op], None]]

# A loop's body is translated again when it changes a shape, which nesting multiplies.
_MOST_TRANSLATED = 4 * MAX_OPS


class Translator:
    def __init__(self, program: Program, b: Builder, block_ops: BlockOps) -> None:
        self.program = program
        self.b = b
        self.block_ops = block_ops
        self.variables: ChainMap[str, Ragged] = ChainMap()  # a map for each block that is open
        self.translated = 0
        if program.vocabulary == "legacy":
            for name, declared in program.declared.items():
                if declared.kind is Kind.ARRAY and declared.dtype is not None:
                    self.variables[name] = Ragged(b.add(NewArray(declared.dtype)))

    def read(self, name: str) -> Ragged:
        if name not in self.variables:
            raise UnsupportedError(
                f"{quoted(name)} has no value here: it belongs to another block, or only training computes it"
            )
        return self.variables[name]

    def block(self, block: Block) -> None:
        for op in block.ops:
            self.translated += 1
            if self.translated > _MOST_TRANSLATED:
                raise OarlockError("its loops are nested too deeply for their shapes to be settled")
            first = next((name for names in op.outputs.values() for name in names), None)
            origin = f"op {quoted(op.type, 60)}" + (f" (giving {quoted(first, 60)})" if first else "")
            outer, self.b.origin = self.b.origin, origin
            try:
                if handler := self.block_ops.get((self.program.vocabulary, op.type)):
                    handler(self, op)
                else:
                    self._plain(op)
            except OarlockError as error:
                if str(error).startswith("op "):  # an op in a nested block has named itself
                    raise
                raise type(error)(f"{origin}: {error}") from error.__cause__
            finally:
                self.b.origin = outer

    def _plain(self, op: Op) -> None:
        translation = table.find(self.program.vocabulary, op.type)
        assert translation is not None
        declared = self.program.declared
        site = Site(
            op.type,
            self.program.vocabulary,
            {slot: [declared.get(name) for name in names] for slot, names in op.outputs.items()},
            self.program.vocabulary == "legacy" and self.program.version < 3_000_000,
        )
        inputs = {slot: [self.read(name) for name in names] for slot, names in op.inputs.items()}
        for slot, results in translation.apply(self.b, inputs, op.attrs, site).items():
            names = op.outputs.get(slot)
            if not names:
                continue
            if len(names) != len(results):
                raise OarlockError(f"it gives {len(results)} outputs, but the file lists {len(names)}")
            for name, result in zip(names, results, strict=True):
                self.assign(name, result)

    def assign(self, name: str, result: Ragged) -> None:
        value, declared = result.value, self.program.declared.get(name)
        # Before Paddle 2.5 there were no 0-d tensors, and the file's declarations say so.
        is_old_scalar = declared is not None and (declared.kind, declared.shape) == (Kind.TENSOR, (1,))
        if value.rank == 0 and is_old_scalar and self.program.vocabulary == "legacy":
            result = Ragged(self.b.reshape(value, (1,)))
        if result.value.producer is not None and not result.value.name:
            result.value.name = name
        self.variables[name] = result
