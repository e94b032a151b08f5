"""A user's function inside a structure or a system. A saved file holds its name, and never its code."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from certidyn.data.errors import InputError


@dataclass(frozen=True)
class UserFunction:
    """Calls `function`. A saved class holds a user's function in a field of this type, and `load` asks for `name`."""

    name: str
    function: Callable[..., Any]

    @classmethod
    def of(cls, function: Any, role: str) -> "UserFunction":
        """Wrap a function under its own name or, if it has none, as a lambda does, under that of its `role`."""
        if isinstance(function, UserFunction):
            return function
        if not callable(function):
            raise InputError(f"Got {type(function).__name__} as {role}; it must be a function.")
        name = getattr(function, "__name__", "")
        return cls(name if name.isidentifier() else role, function)

    def __call__(self, *arguments: Any, **options: Any) -> Any:
        return self.function(*arguments, **options)
