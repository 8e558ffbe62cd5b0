"""The shape of the tree. `make lint` holds the imports' direction, and the docstrings."""

import ast
import re
from pathlib import Path

CHECKOUT = Path(__file__).parents[1]


def imports_of(path):
    nodes = ast.walk(ast.parse(path.read_text("utf-8")))
    return [node.module for node in nodes if isinstance(node, ast.ImportFrom)]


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


def test_every_file_that_the_architecture_names_is_there():
    page = (CHECKOUT / "docs/architecture.md").read_text("utf-8")
    named = set(re.findall(r"`([\w/]+(?:\.py|/))`", page)) - {"hoipipe/", "grid.py"}
    assert len(named) > 40
    assert [name for name in named if not any(CHECKOUT.glob(f"hoipipe/**/{name}"))] == []
