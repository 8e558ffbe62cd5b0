"""The shape of the tree. `make lint` holds the imports' direction, and the docstrings."""

import ast
from collections import Counter
from pathlib import Path

CHECKOUT = Path(__file__).parents[1]
MODULES = [path for path in (CHECKOUT / "hoipipe").rglob("*.py") if not path.name.startswith("__")]


def repeated(names):
    return [name for name, count in Counter(names).items() if count > 1]


def imports_of(path):
    nodes = ast.walk(ast.parse(path.read_text("utf-8")))
    return [node.module for node in nodes if isinstance(node, ast.ImportFrom)]


def test_no_folder_has_more_than_a_dozen_modules():
    assert max(Counter(path.parent for path in MODULES).values()) <= 12


def test_no_two_modules_or_public_definitions_share_a_name():
    assert repeated(path.name for path in MODULES) == []
    bodies = (ast.parse(path.read_text("utf-8")).body for path in MODULES)
    names = [
        node.name
        for body in bodies
        for node in body
        if isinstance(node, ast.ClassDef | ast.FunctionDef)
    ]
    assert repeated(name for name in names if not name.startswith("_")) == []


def test_the_tests_mirror_the_package():
    folders = {
        path.parent.relative_to(CHECKOUT / "tests")
        for path in (CHECKOUT / "tests").rglob("test_*.py")
    }
    assert {str(folder) for folder in folders if not (CHECKOUT / "hoipipe" / folder).is_dir()} == {
        "released"
    }


def test_nothing_imports_a_test_module_and_no_benchmark_imports_the_tests():
    for path in (CHECKOUT / "tests").rglob("*.py"):
        assert [
            name for name in imports_of(path) if ".test_" in name or "conftest" in name
        ] == [], path
    for path in (CHECKOUT / "benchmarks").rglob("*.py"):
        assert [name for name in imports_of(path) if name.startswith("tests")] == [], path
