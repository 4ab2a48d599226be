"""Installs from the package index, as a user would: no lock file, and outside the checkout."""

import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from PIL import Image
from support.emulator.programs import vm_python
from support.harness import REPOSITORY, read_valid
from uv import find_uv_bin

pytestmark = pytest.mark.timeout(900)


def uv(*arguments):
    subprocess.run([find_uv_bin(), "--quiet", *map(str, arguments)], check=True, cwd="/")


def environment_with(folder, *requirements):
    uv("venv", "--python", sys.executable, folder)
    uv("pip", "install", "--python", folder / "bin/python", *requirements)
    return folder / "bin"


@pytest.fixture
def sources(tmp_path):
    copy = tmp_path / "sources"
    shutil.copytree(REPOSITORY / "src", copy / "src", ignore=shutil.ignore_patterns("__pycache__"))
    for name in ("pyproject.toml", "README.md", "LICENSE"):
        shutil.copy(REPOSITORY / name, copy)
    return copy


def as_wheel(sources):
    uv("build", "--wheel", "--out-dir", sources.parent / "dist", sources)
    return next((sources.parent / "dist").glob("*.whl"))


def as_git_url(sources):
    if not shutil.which("git"):
        pytest.skip("git is not installed")
    git = ["git", "-C", sources, "-c", "user.name=test", "-c", "user.email=test@example.com"]
    for arguments in (["init", "-q"], ["add", "."], ["commit", "-qm", "Test"]):
        subprocess.run([*git, *arguments], check=True)
    return f"git+file://{sources}"


def files_of(programs):
    (package,) = programs.parent.glob("lib/*/site-packages/cellwright")
    files = [
        *filter(Path.is_file, package.rglob("*")),
        *package.parent.glob("cellwright-*/METADATA"),
    ]
    return {file.relative_to(package.parent): file.read_bytes() for file in files}


@pytest.mark.long
def test_a_fresh_install_builds_its_base_environment_and_runs_the_demo(own_site, sources):
    installed = environment_with(sources.parent / "installed", as_wheel(sources))
    from_git = environment_with(sources.parent / "from-git", as_git_url(sources))
    assert files_of(from_git) == files_of(installed)
    assert subprocess.check_output([from_git / "cellwright", "--version"]).startswith(b"cellwright")
    shutil.rmtree(sources)
    demo = [installed / "cellwright", "demo", "--home", own_site.home]
    printed = subprocess.check_output(demo, cwd=own_site.root, env=own_site.env, text=True)
    assert "building the base environment" in printed
    assert re.search(r"Forecast for January 2026: 12\d,\d{3}", printed)
    notebook = read_valid(Path(re.search(r"^Notebook: (.+)", printed, re.M)[1]))
    assert [cell.id for cell in notebook.cells] == ["c1", "load", "forecast", "plot"]
    assert Image.open(re.search(r"^Chart: +(.+)", printed, re.M)[1]).width > 500
    assert "Sales forecast" in Path(re.search(r"^Report: +(.+)", printed, re.M)[1]).read_text()
    verify = [demo[0], "verify", re.search(r"^Bundle: +(.+)", printed, re.M)[1], *demo[2:]]
    verified = subprocess.check_output(verify, cwd=own_site.root, env=own_site.env, text=True)
    assert "The same, byte for byte: forecast.csv, forecast.png." in verified
    again = subprocess.check_output(demo, cwd=own_site.root, env=own_site.env, text=True)
    assert "building the base environment" not in again


def test_a_base_environment_that_cannot_be_built_says_why(own_site, tmp_path):
    own_site.flags = own_site.flags[:4]
    offline = {"UV_OFFLINE": "1", "UV_CACHE_DIR": str(tmp_path / "empty-cache")}
    reply = own_site.agent(env=offline).call("run_code", code="1", wait=50)
    assert (reply.status, reply.error) == ("error", "runtime_unavailable")
    assert "package index" in reply


def test_guest_code_suits_colabs_kernel(site):
    agent = site.agent("--python", str(vm_python()))
    assert "DataFrame 1 × 1" in agent.run("import pandas as pd\ndf = pd.DataFrame({'a': [1]})\ndf")
    assert "line 1: df['b']" in (failed := agent.call("run_code", code="df['b']"))
    assert "df has: a" in failed
    assert "\\ud800" in agent.run("print('\\ud800')")
    assert "xxend" in agent.run("print('x' * 5_000_000 + 'end')")
    assert "pd, df." in agent.refused("not_found", "read_notebook", variable="absent")
    assert agent.call("run_code", code="while True: pass", timeout=1).status == "timed_out"
    assert agent.call("run_code", code="input()").status == "needs_input"
    agent.ok("control_kernel", action="input", text="x")
    assert "bye" in agent.call("run_code", code="print('bye'); __import__('os')._exit(1)")
    assert [cell.execution_count for cell in agent.saved().cells[:4]] == [1, 2, 3, 4]
