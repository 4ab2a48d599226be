"""Shipped code is found by its imports, and leaves the other Python as it was."""

import ast
import subprocess
import sys

import pytest
from support.harness import REPOSITORY

from cellwright.runtimes.code_bundle import loading, modules_of, reference, script

SOURCE = REPOSITORY / "src/cellwright"
SHIPPED = [*SOURCE.glob("guest/**/[!_]*.py"), *SOURCE.glob("runtimes/worker/**/[!_]*.py")]
RULES = "guest.watcher.on_demand"


def python(code, folder):
    """With no installed package. A `cellwright` can come only from the folder."""
    command = [sys.executable, "-S", "-E", "-"]
    return subprocess.run(command, input=code, cwd=folder, capture_output=True, text=True)


def test_every_import_of_shipped_code_is_followed():
    for path in SHIPPED:
        module = ".".join(path.relative_to(SOURCE).with_suffix("").parts)
        found = {f"cellwright.{name}" for name in (*modules_of(module), "guest.constants")}
        for node in ast.walk(ast.parse(path.read_text())):
            if isinstance(node, ast.Import):
                assert not any(alias.name.startswith("cellwright") for alias in node.names), path
            elif isinstance(node, ast.ImportFrom):
                assert not node.level, path
                for alias in node.names if node.module.startswith("cellwright") else ():
                    assert found & {node.module, f"{node.module}.{alias.name}"}, path
                    assert not (node.module.endswith(".constants") and alias.asname), path


def test_another_cellwright_is_neither_used_nor_disturbed(tmp_path):
    (tmp_path / "cellwright.py").write_text("guest = 'theirs'")
    (tmp_path / "_cellwright.py").write_text("raise SystemExit('imported')")
    code = f"""
import sys, cellwright
before = list(sys.meta_path), set(globals()) | {{'before'}}
{loading(RULES)}
assert (sys.meta_path, set(globals())) == before
assert [name for name in sys.modules if name.startswith('cellwright')] == ['cellwright']
print(cellwright.guest, {reference(RULES)}.file_rules.FileRules().is_secret('.env'))
"""
    done = python(code, tmp_path)
    assert (done.stderr, done.stdout) == ("", "theirs True\n")


def test_hooks_are_installed_once_even_if_they_were_loaded_before(tmp_path):
    hooks = "guest.kernel.package_path"
    code = f"""
import sys
from unittest.mock import Mock
sys.modules['IPython'] = ipython = Mock()
{loading(hooks)}
{loading(hooks, install=True)}
{loading(hooks, install=True)}
print(ipython.get_ipython().events.register.call_count)
"""
    assert python(code, tmp_path).stdout == "1\n"


@pytest.mark.parametrize(
    "earlier",
    [
        "sys.modules['_cellwright_wire'] = sys",
        f"{loading('guest.file_rules')}\nsys.modules['_cellwright'].version += 1",
    ],
    ids=["before the loader", "with the loader"],
)
def test_nothing_is_loaded_beside_another_version(tmp_path, earlier):
    done = python(f"import sys\n{earlier}\n{loading(RULES)}", tmp_path)
    assert "Another version of Cellwright has used this kernel" in done.stderr


def test_a_sitecustomize_needs_no_loader():
    assert "_cellwright" not in script("guest.launch.python_startup")
