"""Hashing a class as it is in memory, such as one from a notebook, which has no file to hash."""

import dis
import hashlib
import io
import pickle
import sys
from collections.abc import Iterable, Iterator
from functools import cached_property
from pathlib import Path
from types import CodeType, FunctionType, ModuleType
from typing import Any

from hoipipe.plugins.data_files import Statement, statements_of, strings_in
from hoipipe.plugins.source_files import find_sources, is_library, is_users_module

PYTHON_ATTRIBUTES = ("_abc_impl",)  # that Python gives a class, besides those in double underscores


def _is_user_code(module_name: str) -> bool:
    if module_name in sys.stdlib_module_names:
        return False
    file = getattr(sys.modules.get(module_name), "__file__", None)
    if module_name == "__main__" or not file:
        return module_name == "__main__" or module_name not in sys.modules
    return not is_library(module_name, Path(file))


def _names_in(code: CodeType, *operations: str) -> Iterator[str]:
    """Yield the arguments of these bytecode operations, in the code and its nested functions."""
    for instruction in dis.get_instructions(code):
        if instruction.opname in operations:
            yield instruction.argval
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _names_in(constant, *operations)


def _imported_sources(code: CodeType) -> list[bytes]:
    """Return the source of the user's modules that a function imports in its body."""
    modules = [name for name in _names_in(code, "IMPORT_NAME") if is_users_module(name)]
    return [source.content for name in modules for source in find_sources(name).values()]


def _members(owner: type | ModuleType) -> list[tuple[str, Any]]:
    """Return the attributes of a class or module, without those that Python adds."""
    return [
        (name, value)
        for name, value in sorted(vars(owner).items())
        if isinstance(value, FunctionType)
        or not (name.startswith("__") or name in PYTHON_ATTRIBUTES)
    ]


class CodePickler(pickle.Pickler):
    """A pickler that hashes a user's class by its bytecode and everything that it refers to.

    Positions in a file or a notebook are left out. The result is `digest`; the pickle is never loaded.
    """

    def __init__(self, definition: type, with_modules: bool = True) -> None:
        """Hash this class. Without `with_modules`, libraries' names are bare, as 0.2.0 hashed them."""
        written = io.BytesIO()
        super().__init__(written, protocol=5)
        self.with_modules = with_modules
        # So that equal values are written alike, whether or not they are one object.
        self.fast = True
        self.files: set[str] = set()  # in which the functions were defined
        self.statements: list[Statement] = []  # of those functions, and of the values they use
        self._written: dict[int, Any] = {}
        self.dump(definition)
        self.digest = hashlib.sha256(written.getvalue()).hexdigest()

    def _note_values(self, named: Iterable[tuple[str, Any]]) -> None:
        """Record each named value as a statement that assigns it, so its strings are searched."""
        self.statements += [Statement(strings_in(value), targets={name}) for name, value in named]

    def _library_name(self, name: str, module_name: str) -> str:
        """Qualify a library's name by its module, except built-ins and hoipipe's, which may move."""
        is_unique = module_name.partition(".")[0] in ("builtins", "hoipipe")
        return f"{module_name}.{name}" if self.with_modules and not is_unique else name

    def _function(self, function: FunctionType) -> list[Any]:
        code = function.__code__
        self.files.add(code.co_filename)
        used = sorted(
            set(_names_in(code, "LOAD_GLOBAL", "LOAD_NAME")) & function.__globals__.keys()
        )
        values = [(name, function.__globals__[name]) for name in used if not name.startswith("__")]
        closure = [cell.cell_contents for cell in function.__closure__ or ()]
        defaults = ("", (function.__defaults__, function.__kwdefaults__))
        self.statements += statements_of(code)
        self._note_values([*values, *zip(code.co_freevars, closure, strict=True), defaults])
        return [
            code,
            _imported_sources(code),
            function.__defaults__,
            function.__kwdefaults__,
            closure,
            values,
        ]

    def _definition(self, value: type | FunctionType | ModuleType) -> Any:
        name = value.__name__
        is_module = isinstance(value, ModuleType)
        module_name = name if is_module else value.__module__ or "builtins"
        if not _is_user_code(module_name):
            return [name if is_module else self._library_name(name, module_name)]
        if id(value) in self._written:
            return [name]
        self._written[id(value)] = value
        if isinstance(value, FunctionType):
            return self._function(value)
        self._note_values(_members(value))
        return [name, getattr(value, "__bases__", ()), _members(value)]

    def persistent_id(self, value: Any) -> Any:
        """Return a stand-in for a value that pickle would only name, reject or write unrepeatably."""
        if isinstance(value, type | FunctionType | ModuleType):
            return self._definition(value)
        if isinstance(value, CodeType):
            return [value.co_code, value.co_consts, value.co_names, value.co_varnames]
        if isinstance(value, staticmethod | classmethod):
            return [value.__func__]
        if isinstance(value, property):
            return [value.fget]
        if isinstance(value, cached_property):
            return [value.func]
        if isinstance(value, set | frozenset):
            return sorted(value, key=repr)
        if hasattr(type(value), "untyped_storage"):  # a tensor's pickle holds its address
            return [str(value.dtype), value.tolist()]
        if hasattr(type(value), "cache_info"):
            return [value.__wrapped__]
        return None
