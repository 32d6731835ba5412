"""Adding and removing users' kernels."""

from collections.abc import Callable, Sequence
from typing import Any, TypeVar

from oarlock.core.errors import OarlockError, quoted
from oarlock.graph.op import OPS
from oarlock.kernels import registry
from oarlock.kernels.kernel import Key, Signature, UserKernel, attribute_defaults
from oarlock.kernels.launcher import run_on_arrays
from oarlock.ops.custom import USER_OPS, UserOp

Function = TypeVar("Function", bound=Callable[..., Any])


def register(
    *keys: str,
    infer: Callable[..., Any] | None = None,
    inputs: Sequence[str] | None = None,
    outputs: Sequence[str] = ("Out",),
    replace: bool = False,
) -> Callable[[Function], Function]:
    """Decorate a function to make it the kernel for these keys.

    Its parameters without a default are the tensor inputs: NumPy arrays on the CPU, tensors elsewhere. Those with
    a default or after `*` are attributes. It returns its results, or fills a parameter called `out`. A parameter
    called `context`, or annotated as one, gets the `Context`.

    A new op needs `infer`, which maps the inputs' types to the output's type or shape. `inputs` and `outputs`
    name its slots in Paddle's programs; by default the parameter `x` is the slot `X`.
    """
    registry.load_ops()
    parsed = [Key.parse(key) for key in keys]
    if len({key.op for key in parsed}) != 1:
        raise OarlockError("A kernel is registered under one or more keys, all for the same op")
    op = parsed[0].op

    def add(function: Function) -> Function:
        if not callable(function) or not (infer is None or callable(infer)):
            raise OarlockError(f"The kernel of {quoted(op)} and its shape rule must be functions")
        signature = Signature.of(function)
        for key in parsed:
            if registry.is_built_in(key):
                raise OarlockError(f"{key} is built in; compiled models would not use a replacement")
            if key in registry.USER_KERNELS and not replace:
                raise OarlockError(f"{key} is already registered; pass replace=True to replace it")
        if infer is None:
            _check_against_op(op, signature)
        else:
            USER_OPS[op] = _define(op, signature, infer, inputs, outputs)
        registry.USER_KERNELS.update({key: UserKernel(key, function, signature) for key in parsed})
        return function

    return add


def unregister(key: str) -> None:
    """Remove a user's kernel. An op that the user added goes with its last kernel."""
    parsed = Key.parse(key)
    if registry.USER_KERNELS.pop(parsed, None) is None:
        raise OarlockError(f"No kernel was registered as {parsed}")
    if not any(other.op == parsed.op for other in registry.USER_KERNELS):
        USER_OPS.pop(parsed.op, None)


def _define(
    op: str,
    signature: Signature,
    infer: Callable[..., Any],
    inputs: Sequence[str] | None,
    outputs: Sequence[str],
) -> UserOp:
    if op in OPS:
        raise OarlockError(f"The op {quoted(op)} is built in and has its shape rule; leave out `infer`")
    parameters = [*signature.tensors, *filter(None, [signature.variadic])]
    slots = [name.title().replace("_", "") for name in parameters] if inputs is None else _names(inputs)
    if not parameters or len(slots) != len(parameters) or not outputs:
        raise OarlockError(
            f"The op {quoted(op)} needs a tensor input, an output, and a slot for each input; "
            f"it has the inputs {parameters}, the slots {slots} and the outputs {list(outputs)}"
        )
    variadic = signature.variadic is not None
    return UserOp(
        op, tuple(slots), variadic, tuple(_names(outputs)), signature.attributes, infer, run_on_arrays
    )


def _names(slots: Sequence[str]) -> list[str]:
    return [slots] if isinstance(slots, str) else list(slots)


def _check_against_op(op: str, signature: Signature) -> None:
    if op not in OPS and op not in USER_OPS:
        raise OarlockError(f"The op {quoted(op)} is new, so its kernel needs a shape rule: pass infer=...")
    known = attribute_defaults(op)
    if unknown := [name for name in signature.attributes if name not in known]:
        raise OarlockError(
            f"The op {quoted(op)} has no attribute {quoted(unknown[0])}; it has {', '.join(known) or 'none'}"
        )
