"""Finding the source of a user's module and of the user's modules that it imports, running none."""

import ast
import site
import sys
import sysconfig
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import lru_cache
from importlib.util import find_spec, resolve_name
from pathlib import Path

PACKAGE_FILE = "__init__.py"


@dataclass(frozen=True)
class SourceFile:
    """A module's source. A package with no `__init__.py` still has that path, with no content."""

    path: Path
    content: bytes
    private: bool  # whether it is imported from `content`, or else as the process would anyway

    @property
    def is_package(self) -> bool:
        return self.path.name == PACKAGE_FILE

    def package(self, module: str) -> str:
        """Return the package that relative imports start from, given this module's name."""
        return module if self.is_package else module.rpartition(".")[0]


def is_library(module: str, path: Path) -> bool:
    """Return whether a module is part of hoipipe, Python or an installed package."""
    if module.partition(".")[0] == "hoipipe":
        return True
    library_folders = [
        sysconfig.get_path("stdlib"),
        site.getusersitepackages(),
        *site.getsitepackages(),
    ]
    return "site-packages" in path.parts or any(map(path.is_relative_to, library_folders))


def _file_in(folder: Path, name: str) -> Path | None:
    choices = (folder / name / PACKAGE_FILE, folder / f"{name}.py")
    return next((path for path in choices if path.is_file()), None)


def _bare_package_in(folder: Path, name: str) -> Path | None:
    return folder / name / PACKAGE_FILE if (folder / name).is_dir() else None


def _importable_file(name: str) -> Path | None:
    """Return the file from which this process would import a top-level module."""
    spec = None
    with suppress(ValueError):  # a loaded module that has no spec
        spec = find_spec(name)
    if spec and spec.submodule_search_locations:
        return Path(next(iter(spec.submodule_search_locations)), PACKAGE_FILE).absolute()
    return Path(spec.origin).absolute() if spec and spec.origin else None


def _top_level_file(name: str, beside: Sequence[Path]) -> Path | None:
    """Find a top-level module's file: in `beside`, then on `sys.path`, then in the working folder."""
    if name == "hoipipe" or name in sys.stdlib_module_names:
        return None
    last_resorts = [*beside, Path.cwd()]
    choices = [
        *(_file_in(folder, name) for folder in beside),
        _importable_file(name),
        _file_in(Path.cwd(), name),
        *(_bare_package_in(folder, name) for folder in last_resorts),
    ]
    return next((path for path in choices if path and path.suffix == ".py"), None)


def is_users_module(module: str) -> bool:
    """Return whether a module, imported or not, can be found and is not a library's."""
    top = module.partition(".")[0]
    file = _top_level_file(top, beside=()) if top else None
    return file is not None and not is_library(top, file)


@lru_cache(maxsize=4096)
def _imports(content: bytes, package: str) -> list[str]:
    """Return every module name that this source may import, inside functions too."""
    names = []
    with suppress(SyntaxError, ValueError):  # importing it will say where
        for node in ast.walk(ast.parse(content)):
            if isinstance(node, ast.Import):
                names += [alias.name for alias in node.names]
            elif isinstance(node, ast.ImportFrom):
                with suppress(ImportError):
                    module = resolve_name("." * node.level + (node.module or ""), package)
                    names += [module, *(f"{module}.{alias.name}" for alias in node.names)]
    return names


def _with_parents(module: str) -> Iterator[str]:
    """Yield `a`, `a.b` and `a.b.c` for the module `a.b.c`."""
    parts = module.split(".")
    return (".".join(parts[:length]) for length in range(1, len(parts) + 1))


def module_at(path: Path) -> tuple[str, list[Path]]:
    """Return a file's module name, and the folders in which its imports are looked for first."""
    parts = [path.stem.replace(".", "_")]
    folder = path.parent
    while (folder / PACKAGE_FILE).is_file() and folder.name.isidentifier():
        parts.insert(0, folder.name)
        folder = folder.parent
    return ".".join(parts), [folder, path.parent]


def find_sources(module: str, path: Path | None = None) -> dict[str, SourceFile]:
    """Return the source of a module and of the user's code that it imports, by module name.

    That code is the module's own package and any module that is not a library's. `path` is the module's
    file, if it was named by one. Modules that are not found are left out.
    """
    beside = module_at(path)[1] if path else []
    top_package = module.partition(".")[0]
    sources: dict[str, SourceFile] = {}
    waiting = list(_with_parents(module))
    looked_for = set()
    while waiting:
        name = waiting.pop(0)
        if name in looked_for:
            continue
        looked_for.add(name)
        parent, _, child = name.rpartition(".")
        if path and name == module:
            file: Path | None = path
        elif not parent:
            file = _top_level_file(name, beside)
        elif parent in sources and sources[parent].is_package:
            folder = sources[parent].path.parent
            file = _file_in(folder, child) or _bare_package_in(folder, child)
        else:
            continue
        in_same_package = name.partition(".")[0] == top_package
        if not file or (is_library(name, file) and not in_same_package):
            continue
        if parent:
            private = sources[parent].private
        else:
            home = file.parents[1] if file.name == PACKAGE_FILE else file.parent
            private = in_same_package or home in (*beside, Path.cwd())
        source = SourceFile(file, file.read_bytes() if file.is_file() else b"", private)
        sources[name] = source
        for imported in _imports(source.content, source.package(name)):
            waiting.extend(_with_parents(imported))
    return sources
