"""Importing a user's modules from exactly the source that was hashed.

Each version of the source is imported under its own module names. So an edit takes effect in a process
that ran the earlier source, workers run what the command read, and the caller's modules are untouched.
"""

import builtins
import sys
import threading
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from importlib.util import module_from_spec, resolve_name, spec_from_file_location
from pathlib import Path
from types import ModuleType
from typing import Any

from hoipipe.errors import HoipipeError
from hoipipe.plugins.source_files import SourceFile

_IMPORT_LOCK = threading.RLock()
_FIRST_CONTENT: dict[Path, bytes] = {}  # of the modules that are not private
_BEING_IMPORTED: set[str] = set()  # versions


@dataclass(frozen=True)
class PrivateImporter:
    """An importer of `sources`, which adds `version` to their top-level names."""

    sources: Mapping[str, SourceFile]
    version: str

    def _private_name(self, name: str) -> str:
        top, dot, rest = name.partition(".")
        return f"{top}_{self.version}{dot}{rest}"

    def _is_private(self, name: str) -> bool:
        return name in self.sources and self.sources[name].private

    def _execute(self, name: str) -> ModuleType:
        source = self.sources[name]
        spec = spec_from_file_location(self._private_name(name), source.path)
        assert spec
        module = module_from_spec(spec)
        import_statement = partial(self._import_statement, source.package(name))
        vars(module)["__builtins__"] = vars(builtins) | {"__import__": import_statement}
        sys.modules[spec.name] = module
        try:
            exec(compile(source.content, source.path, "exec", dont_inherit=True), vars(module))
        except BaseException:
            del sys.modules[spec.name]
            raise
        return module

    def _module(self, name: str) -> ModuleType:
        parent, _, child = name.rpartition(".")
        with _IMPORT_LOCK:
            package = self._module(parent) if parent else None
            module = sys.modules.get(self._private_name(name))
            if not module:
                module = self._execute(name)
                if package:
                    setattr(package, child, module)
        return module

    def _import_statement(
        self,
        package: str,
        name: str,
        globals: Any = None,
        locals: Any = None,
        fromlist: Sequence[str] | None = (),
        level: int = 0,
    ) -> ModuleType:
        """Stand in for `__import__` inside a private module of `package`."""
        absolute = resolve_name("." * level + name, package)
        if not self._is_private(absolute):
            return builtins.__import__(absolute, globals, locals, fromlist or ())
        module = self._module(absolute)
        if not fromlist:
            return self._module(absolute.partition(".")[0])
        for child in fromlist:
            if not hasattr(module, child) and self._is_private(f"{absolute}.{child}"):
                self._module(f"{absolute}.{child}")
        return module

    def _check_shared(self) -> None:
        """Raise if a module that is imported normally may differ from the source that was hashed."""
        for source in self.sources.values():
            if source.private or not source.path.is_file():
                continue
            if _FIRST_CONTENT.setdefault(source.path, source.path.read_bytes()) != source.content:
                raise HoipipeError(
                    f"{source.path} has changed since this process began to use it; start it anew"
                )

    def load(self, name: str) -> ModuleType:
        """Import and return one of the modules. Each is executed once per process."""
        self._check_shared()
        with _IMPORT_LOCK:
            if self.version in _BEING_IMPORTED:
                raise HoipipeError(
                    f"{self.sources[name].path} starts a run when it is imported. Put that under "
                    '`if __name__ == "__main__":`'
                )
            _BEING_IMPORTED.add(self.version)
            try:
                return self._module(name)
            finally:
                _BEING_IMPORTED.remove(self.version)
