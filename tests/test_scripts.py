"""The benchmarks, examples and scripts take too long to run here, but their imports must not rot."""

import ast
import pkgutil
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
SCRIPTS = sorted(
    path for name in ("benchmarks", "examples", "scripts") for path in (ROOT / name).rglob("*.py")
)


def exists(name):
    try:
        pkgutil.resolve_name(name)
    except (AttributeError, ImportError):
        return False
    return True


@pytest.mark.parametrize("script", SCRIPTS, ids=lambda path: path.relative_to(ROOT).as_posix())
def test_what_a_script_imports_from_the_package_is_there(script):
    nodes = ast.walk(ast.parse(script.read_text(encoding="utf-8")))
    imports = [n for n in nodes if isinstance(n, ast.ImportFrom) and (n.module or "").startswith("teamdetr")]
    names = [f"{node.module}.{alias.name}" for node in imports for alias in node.names]
    assert [name for name in names if not exists(name)] == []
