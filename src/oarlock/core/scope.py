"""Tensors by name."""

from collections.abc import Iterator

from oarlock.core.errors import OarlockError, quoted, suggestion
from oarlock.core.tensor import Tensor, as_tensor


class MissingVariableError(OarlockError, KeyError):
    """A name that no scope on the way up holds."""

    __str__ = OarlockError.__str__  # KeyError would put the sentence in quotes


class Scope:
    """Look-ups go through the parents; assignment and deletion touch this scope alone."""

    def __init__(self, parent: "Scope | None" = None) -> None:
        self.parent = parent
        self._tensors: dict[str, Tensor] = {}

    def new_scope(self) -> "Scope":
        return Scope(self)

    def local_names(self) -> list[str]:
        return list(self._tensors)

    def get(self, name: str) -> Tensor | None:
        return next((scope._tensors[name] for scope in self._lineage() if name in scope._tensors), None)

    def __getitem__(self, name: str) -> Tensor:
        found = self.get(name)
        if found is None:
            raise MissingVariableError(
                f"The scope has no variable {quoted(name)}.{suggestion(str(name), self)}"
            )
        return found

    def __setitem__(self, name: str, value: object) -> None:
        if not isinstance(name, str):
            raise OarlockError(f"A variable's name is a string, not {quoted(name)}")
        self._tensors[name] = as_tensor(value)

    def __delitem__(self, name: str) -> None:
        if self._tensors.pop(name, None) is None:
            raise MissingVariableError(f"This scope has no variable {quoted(name)} of its own")

    def __contains__(self, name: str) -> bool:
        return self.get(name) is not None

    def __iter__(self) -> Iterator[str]:
        """Every name that can be looked up, the nearest first."""
        return iter(dict.fromkeys(name for scope in self._lineage() for name in scope._tensors))

    def __repr__(self) -> str:
        return f"Scope({self.local_names()}{'' if self.parent is None else ', nested'})"

    def _lineage(self) -> Iterator["Scope"]:
        scope: Scope | None = self
        while scope is not None:
            yield scope
            scope = scope.parent
