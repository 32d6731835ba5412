"""Op types that users add by registering a kernel with a shape rule."""

from __future__ import annotations

import dataclasses
import inspect
import operator
from collections.abc import Callable, Mapping
from typing import Any

from oarlock.core.errors import OarlockError, ShapeError, quoted
from oarlock.core.symbolic import Dim, Sym
from oarlock.graph.guards import unknown_size
from oarlock.graph.op import Op
from oarlock.graph.types import Array, TensorType


@dataclasses.dataclass(frozen=True)
class UserOp:
    name: str
    input_slots: tuple[str, ...]
    last_takes_many: bool
    output_slots: tuple[str, ...]
    attributes: Mapping[str, Any]  # their defaults, with `inspect.Parameter.empty` for none
    shape_rule: Callable[..., Any]
    run: Callable[[Op, list[Array]], Any]  # the way to its kernels, which live in a higher layer


USER_OPS: dict[str, UserOp] = {}


@dataclasses.dataclass(frozen=True)
class Custom(Op):
    """One use of a `UserOp`. It holds no function, so a graph with it can be stored."""

    is_pure = False  # the kernel may have state, or be replaced

    name: str  # type: ignore[misc]
    attributes: tuple[tuple[str, Any], ...]

    def infer(self, *types: TensorType) -> tuple[TensorType, ...]:
        definition = self._definition()
        wanted = inspect.signature(definition.shape_rule).parameters
        takes_all = any(parameter.kind is parameter.VAR_KEYWORD for parameter in wanted.values())
        attributes = {name: value for name, value in self.attributes if takes_all or name in wanted}
        answer = definition.shape_rule(*types, **attributes)
        count = len(definition.output_slots)
        if count > 1 and not (isinstance(answer, list | tuple) and len(answer) == count):
            raise OarlockError(f"the shape rule must give a list of {count} outputs, not {quoted(answer)}")
        return tuple(_output_type(item, types) for item in (answer if count > 1 else [answer]))

    def reference(self, *arrays: Array) -> Any:
        return self._definition().run(self, list(arrays))

    def _definition(self) -> UserOp:
        if self.name not in USER_OPS:
            raise OarlockError(f"no kernel is registered for the op {quoted(self.name)} any more")
        return USER_OPS[self.name]


def frozen(value: Any) -> Any:
    """An attribute's value made hashable."""
    value = value.tolist() if hasattr(value, "__array_interface__") and not isinstance(value, type) else value
    return tuple(map(frozen, value)) if isinstance(value, list | tuple) else value


def _output_type(answer: Any, inputs: tuple[TensorType, ...]) -> TensorType:
    """A rule answers with a type, or with a shape, which takes the first input's dtype."""
    if isinstance(answer, list | tuple):
        answer = inputs[0].with_shape(answer)
    if not isinstance(answer, TensorType):
        raise OarlockError(f"the shape rule must give a shape or a type, not {quoted(answer)}")
    return answer.with_shape(map(_size, answer.shape))


def _size(size: Any) -> Dim:
    if size is None:
        return unknown_size("size")
    if isinstance(size, Sym):
        return size
    if not hasattr(size, "__index__") or size < 0:
        raise ShapeError(f"the shape rule gave the size {quoted(size)}; expected an integer from 0, or None")
    return operator.index(size)
