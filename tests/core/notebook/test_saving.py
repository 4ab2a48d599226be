"""A large notebook is written less often, and is still current whenever something depends on it."""

import pytest
from support.harness import code_cell, eventually, notebook_json


def open_large(site, agent, megabytes):
    shown = {"output_type": "display_data", "metadata": {}, "data": {"text/plain": "x" * 10**6}}
    cells = [code_cell("", f"big{n}", outputs=[shown]) for n in range(megabytes)]
    path = site.write("large.ipynb", notebook_json(cells))
    agent.ok("open_workspace", notebook="large.ipynb")
    return path


def test_a_shell_command_and_an_export_see_the_latest_run(site, agent):
    open_large(site, agent, 10)
    agent.run("print(6 * 7070)")
    assert agent.finish("run_shell", command="grep -q 42420 large.ipynb").status == "ok"
    agent.run("print(6 * 8080)")
    agent.finish("export_artifact", path="large.ipynb", save_to="copy.ipynb")
    assert b"48480" in (site.root / "copy.ipynb").read_bytes()


@pytest.mark.thorough
def test_a_line_a_second_in_a_100_mb_notebook_costs_a_few_writes(site, agent):
    path = open_large(site, agent, 100)
    code = "import time\nfor n in range(30):\n    print(n * 1001, flush=True); time.sleep(1)"
    running = agent.start("run_code", code=code, wait=50)
    versions = set()

    def has_last_line():
        versions.add(path.stat().st_mtime_ns)
        with path.open("rb") as file:
            file.seek(-2000, 2)
            return running.done() and b"29029" in file.read()

    eventually(has_last_line, 180)
    # The first version is the user's own.
    assert 2 <= len(versions) - 1 <= 4
