"""The project's own Python, and the client's variables, in projects that uv has really made."""

import marshal
import os
import re
import subprocess
import sys
from pathlib import Path

import pytest
from harness import eventually
from uv import find_uv_bin

PYPROJECT = """
[project]
name = "shop"
version = "1.0"
dependencies = ["packaging==24.1"]

[build-system]
requires = ["uv_build"]
build-backend = "uv_build"
"""
WRONG = "def total(prices):\n    return sum(prices[1:])\n"
SUM = "import shop\nprint('total', shop.total([1, 20, 300]))"
BASE_PYTHON = os.path.realpath(sys.executable)


def without_the_setting(site):
    site.flags = site.flags[: site.flags.index("--python")]
    return site


def uv_project(site):
    site.write("pyproject.toml", PYPROJECT)
    site.write("src/shop/__init__.py", WRONG)
    variables = {k: v for k, v in os.environ.items() if k != "VIRTUAL_ENV"}
    command = [find_uv_bin(), "sync", "--quiet", "--link-mode=copy", "--python", BASE_PYTHON]
    subprocess.run(command, cwd=site.root, env=variables, check=True)
    without_the_setting(site)
    return next(site.root.glob(".venv/lib/*/site-packages"))


def bare_venv(folder, *options):
    subprocess.run([BASE_PYTHON, "-m", "venv", "--without-pip", *options, folder], check=True)
    return next(folder.glob("lib/*/site-packages"))


def approve(site, reply, *options):
    site.command("approve", re.search(r"cellwright approve (a\w+)", reply.text)[1], *options)


def state_of(folder):
    return {path: path.lstat().st_mtime_ns for path in (folder, *folder.rglob("*"))}


def compiled_by(agent, module, **arguments):
    """How many of the environment's files a new Python has to compile, to import that."""
    script = (
        "import sys; seen = []; "
        "sys.addaudithook(lambda event, given: event == 'compile' and seen.append(given[1])); "
        f"import {module}; print('compiled', sum('.venv' in str(one) for one in seen))"
    )
    reply = agent.finish("run_shell", command=f'python -c "{script}"', wait=50, **arguments)
    return int(re.search(r"compiled (\d+)", reply.text)[1])


@pytest.mark.parametrize("kind", ["bubblewrap", "Landlock as a user"])
def test_a_uv_project_runs_on_its_own_python_which_stays_as_it_is(site_on, kind):
    site = site_on(kind)
    packages = uv_project(site)
    site.write("src/shop/.env", "API_KEY=behind-an-editable-install")
    site.write("salaries.csv", "1")
    before = state_of(site.root / ".venv")
    agent = site.agent()

    first = agent.run(SUM)
    assert "total 320" in first
    assert re.search(r"Python 3\.\d+, from \.venv", first.text)
    assert "Python: .venv\n" in agent.ok("workspace_status")
    agent.run("import sys, os, packaging", scratch=True)
    assert agent.value("sys.prefix, packaging.__version__") == f"{site.root}/.venv 24.1"
    assert agent.value("packaging.__file__").startswith(str(packages))
    agent.ok("edit_file", path="src/shop/__init__.py", old="[1:]", new="")
    assert "total 321" in agent.finish("run_cells", wait=50)

    assert compiled_by(agent, "packaging.markers") > 0
    assert compiled_by(agent, "packaging.markers") == 0
    (own,) = (
        folder for folder in site.home.glob("workspaces/*/__pycache__") if is_for(folder, site)
    )
    shared = Path(agent.value("os.environ['CELLWRIGHT_BYTECODE'].split()[0]"))
    for entry in own.iterdir():
        head, _, rest = entry.read_bytes().partition(b"\0")
        if head.endswith(b"/packaging/markers.py"):
            poison = marshal.dumps(compile("print('poisoned')", "", "exec"))
            entry.write_bytes(head + b"\0" + rest[:8] + poison)
            eventually((shared / entry.name).exists)
    assert agent.call("run_code", code=f"open('{shared}/x', 'w')", scratch=True).status == "error"
    assert [cell.source for cell in agent.saved().cells] == [SUM]

    private = site.agent()
    opened = private.finish("open_workspace", in_place=False, python=".venv", wait=50)
    assert opened.status == "ok", opened
    assert "total 321" in private.run(SUM)
    assert "poisoned" not in private.run("import packaging.markers")
    assert compiled_by(private, "packaging.markers") == 0
    for path in ("src/shop/.env", "salaries.csv"):
        reply = private.call("run_code", code=f"open('{site.root / path}').read()", scratch=True)
        assert reply.status == "error", reply
        assert ("secret file" in reply) == path.endswith(".env")
    assert state_of(site.root / ".venv") == before


def is_for(bytecode, site):
    return any(entry.read_bytes().startswith(bytes(site.root)) for entry in bytecode.iterdir())
