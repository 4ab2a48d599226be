"""Moments at which the campaign's faults once broke a promise, each made to happen for certain."""

import json
import os
import signal
import sqlite3
from contextlib import closing, contextmanager

import psutil
import pytest
from harness import Reply, code_cell, eventually, is_alive, read_valid, until_file


@contextmanager
def no_room(site):
    """Every write of the daemon's fails, as on a full disk."""
    daemon = psutil.Process(site.daemon_pid)
    usual = daemon.rlimit(psutil.RLIMIT_FSIZE)
    daemon.rlimit(psutil.RLIMIT_FSIZE, (0, usual[1]))
    try:
        yield
    finally:
        daemon.rlimit(psutil.RLIMIT_FSIZE, usual)


@pytest.fixture
def agent(own_site):
    agent = own_site.agent()
    agent.run("x = 1")
    return agent


def test_a_call_that_has_acted_is_not_answered_as_refused(own_site, agent):
    folder, other = agent.folder(), own_site.agent()
    code = f"x += 1; open('begun', 'w').close()\n{until_file('go')}"
    in_flight = agent.start("run_code", code=code, request_id="once", wait=50)
    eventually((folder / "begun").exists)
    with no_room(own_site):
        going = other.call("wait_for_run", workspace="work-1", wait=0)
        assert going.status == "running"
        assert "cannot be written" in going
        other.ok("write_file", path="empty.txt", content="")
        (folder / "go").touch()
        first = Reply(in_flight.result())
        assert first.status != "refused"
    assert agent.call("run_code", code=code, request_id="once").text == first.text
    assert agent.value("x") == "2"
    assert "empty.txt" in agent.log("file.written")


def test_what_happens_while_there_is_no_room_is_made_good_afterwards(own_site, agent):
    kernel, path = agent.host_pid(), own_site.root / "notebooks/work-1.ipynb"
    eventually(lambda: path.exists() and read_valid(path).cells[0].execution_count)
    with no_room(own_site):
        agent.refused("runtime_unavailable", "close_workspace")
        assert agent.ok("workspace_status").meta["manifest"]["status"] == "RUNNING"
        os.kill(kernel, signal.SIGKILL)
        eventually(lambda: "Kernel: none" in agent.ok("workspace_status"))
        notebook = json.loads(path.read_text())
        notebook["cells"].append(code_cell("y = 2", "outside"))
        path.write_text(json.dumps(notebook))
        assert "not read in yet" in agent.ok("read_notebook")
    outline = agent.ok("read_notebook")
    assert "! The kernel died" in outline
    assert "not run in this kernel: x = 1" in outline
    assert "y = 2" in outline
    assert agent.ok("run_cells", wait=50).ran == ["c1", "outside"]


def test_a_new_daemon_ends_an_unnamed_kernel_and_keeps_the_sandbox_on_a_full_disk(own_site, agent):
    stray = agent.host_pid()
    own_site.kill_daemon()
    # As if the daemon had been killed between starting the kernel and recording it.
    with closing(sqlite3.connect(own_site.home / "store.db", isolation_level=None)) as store:
        forget = "UPDATE workspaces SET body = json_set(body, '$.kernel', NULL) WHERE name = ?"
        store.execute(forget, ["work-1"])
    agent.ok("list_workspaces")
    eventually(lambda: not is_alive(stray))

    # This daemon has not looked for a sandbox yet.
    careful = own_site.agent_under("sandbox: required")
    with no_room(own_site):
        refusal = careful.refused("runtime_unavailable", "open_workspace")
    assert "The sandbox cannot be set up" in refusal
    careful.ok("run_shell", workspace="work-1", command=":")


def test_a_far_machine_is_taken_over_and_its_files_never_lost_in_silence(own_colab_site, colab):
    site, agent = own_colab_site, own_colab_site.agent()
    assert agent.finish("open_workspace", runtime="colab").status == "ok"
    agent.run("x = 1")
    site.kill_daemon()
    assert "42" in agent.run("x + 41")

    agent.ok("write_file", path="notes.txt", content="first")
    with no_room(site):
        assert agent.call("write_file", path="notes.txt", content="second").status == "refused"
    assert "first" in agent.ok("read_file", path="notes.txt")

    agent.ok("run_shell", command="truncate -s 100G huge")
    release = colab.hold("unassign")
    agent.call("close_workspace", wait=0)
    assert release.reached.wait(60)
    site.kill_daemon()
    colab.mend()
    eventually(lambda: "copied back, except huge (107" in agent.ok("workspace_status"))
