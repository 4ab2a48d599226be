"""Moments at which the campaign's faults once broke a promise, each made to happen for certain."""

import json
import os
import signal
import sqlite3
from contextlib import closing, contextmanager

import psutil
import pytest
from support.harness import (
    Reply,
    code_cell,
    eventually,
    git,
    is_alive,
    notebook_json,
    read_valid,
    until_file,
)
from support.servers.web_server import WebServer

_LARGE_BYTES = 10_000_000


@pytest.fixture
def agent(own_site):
    agent = own_site.agent()
    agent.run("x = 1")
    return agent


def test_a_call_that_has_acted_is_not_answered_as_refused(own_site):
    agent = own_site.agent()
    # In the project, a write is refused unless it can be noted for undo.
    agent.finish("open_workspace", in_place=False)
    agent.run("x = 1")
    folder, other = agent.folder(), own_site.agent()
    code = f"x += 1; open('begun', 'w').close()\n{until_file('go')}"
    in_flight = agent.start("run_code", code=code, request_id="once", wait=50)
    eventually((folder / "begun").exists)
    with own_site.without_room():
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
    with own_site.without_room():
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


def test_a_new_daemon_ends_an_unnamed_kernel_and_keeps_the_sandbox_on_a_full_disk(own_site):
    # Its start would look for a sandbox before the disk is full.
    agent = own_site.agent("--spare-kernel", "false")
    stray = agent.host_pid()
    own_site.kill_daemon()
    # As if the daemon had been killed between starting the kernel and recording it.
    with closing(sqlite3.connect(own_site.home / "store.db", isolation_level=None)) as store:
        forget = "UPDATE workspaces SET body = json_set(body, '$.kernel', NULL) WHERE name = ?"
        store.execute(forget, ["work-1"])
    agent.ok("list_workspaces")
    eventually(lambda: not is_alive(stray))

    # This daemon has not looked for a sandbox yet.
    careful = own_site.agent_under("sandbox: required", "--spare-kernel", "false")
    with own_site.without_room():
        refusal = careful.refused("runtime_unavailable", "open_workspace")
    assert "The sandbox cannot be set up" in refusal
    careful.ok("run_shell", workspace="work-1", command=":")


def test_a_run_that_ends_on_a_full_disk_is_not_cut_short_by_a_later_restart(own_site):
    agent = own_site.agent()
    code = f"open('begun', 'w').close()\n{until_file('go')}"
    call = agent.start("run_code", cell="slow", code=code, wait=50)
    eventually((own_site.root / "begun").exists)
    with _with_room_for(own_site, 1):
        own_site.write("go", "")
        assert "cannot be written" in Reply(call.result())
    agent.run("1")
    own_site.kill_daemon()
    assert "cut short" not in eventually(
        lambda: (r := agent.call("read_notebook")).status == "ok" and r
    )
    assert "Output is missing" not in agent.ok("read_notebook", cell="slow")
    assert "cannot be written" in agent.call("wait_for_run", run="r1")


@pytest.fixture
def server():
    with WebServer() as server:
        server.files["/"] = b"a" * _LARGE_BYTES
        yield server


def _with_a_source(site, server, first_line=""):
    allowed = f"network_profile: ALLOWLIST\nnetwork_allow: ['127.0.0.1:{server.port}']"
    agent = site.agent_under(allowed)
    fetching = f"import urllib.request as web\nbody = web.urlopen('{server.url}').read()"
    return agent, f"{first_line}\n{fetching}\nprint('got', body[:1])"


@contextmanager
def _with_room_for(site, file_bytes):
    daemon = psutil.Process(site.daemon_pid)
    usual = daemon.rlimit(psutil.RLIMIT_FSIZE)
    daemon.rlimit(psutil.RLIMIT_FSIZE, (file_bytes, usual[1]))
    yield
    daemon.rlimit(psutil.RLIMIT_FSIZE, usual)


@pytest.mark.thorough
def test_a_snapshot_without_room_is_neither_called_kept_nor_replaced(own_site, server):
    agent, code = _with_a_source(own_site, server)
    agent.run("1", scratch=True)
    with _with_room_for(own_site, _LARGE_BYTES // 2):
        assert "No snapshot is kept" in agent.run(code, cell="get")
    assert "is kept (" in agent.run(code, cell="get")
    server.files["/"] = b"b"
    agent.ok("control_kernel", action="restart", wait=50)
    agent.edit({"op": "insert", "source": "print('has', body[:1])"})
    with _with_room_for(own_site, _LARGE_BYTES // 2):
        assert "could not be replayed" in agent.finish("run_cells")
    assert "has b'a'" in agent.finish("run_cells")


def test_a_replay_that_fills_the_disk_says_so_plainly_and_leaves_the_snapshot(own_site, server):
    agent, code = _with_a_source(own_site, server)
    agent.run(f"{code}\nwith open('data', 'wb') as file: file.write(body)", cell="get")
    fill = "lambda event, _: event == 'shutil.copyfile' and open('/dev/full', 'wb', 0).write(b'x')"
    agent.run(
        f"import os, sys; del body; os.remove('data'); sys.addaudithook({fill})", scratch=True
    )
    agent.edit({"op": "insert", "source": "print('has', body[:1])"})
    failed = agent.finish("run_cells")
    assert ("no room to replay" in failed, "Traceback" in failed) == (True, False), failed
    assert "has b'a'" in agent.finish("run_cells", restart=True)
    assert len(server.requests) == 1


@pytest.mark.parametrize("ending", ["interrupt", "kernel", "daemon"])
@pytest.mark.thorough_on("interrupt", "daemon")
def test_a_replay_that_is_cut_short_leaves_the_snapshot(own_site, server, ending):
    # A replay runs the cell's definitions, and this one waits if the kernel has `hold`.
    agent, code = _with_a_source(own_site, server, "def f(_=getattr(quit, 'hold', int)()): pass")
    agent.run(code, cell="get")
    server.files["/"] = b"b"
    hold = "lambda: [open('begun', 'w').close(), __import__('time').sleep(600)]"
    agent.run(f"del body\nquit.hold = {hold}", scratch=True)
    agent.edit({"op": "insert", "source": "print('has', body[:1])"})
    kernel = agent.host_pid()
    agent.call("run_cells", wait=0)
    eventually((own_site.root / "begun").exists)
    if ending == "kernel":
        os.kill(kernel, signal.SIGKILL)
    else:
        if ending == "daemon":
            own_site.kill_daemon()
        agent.call("control_kernel", action="interrupt")
    assert agent.finish("wait_for_run").status in ("interrupted", "kernel_died")
    assert "got b'a'" in agent.ok("read_notebook", cell="get")
    assert "has b'a'" in agent.finish("run_cells", restart=True)
    assert len(server.requests) == 1


@pytest.mark.thorough
def test_a_file_that_a_dead_daemon_was_writing_leaves_the_project(own_site, agent):
    os.truncate(own_site.write("data/large.bin", b""), 1_000_000_000)
    run = agent.finish("run_shell", command="rm data/large.bin").meta["run"]
    agent.start("undo_run", run=run)
    eventually(lambda: os.listdir(own_site.root / "data"))
    own_site.kill_daemon()
    own_site.agent().ok("list_workspaces")
    assert os.listdir(own_site.root / "data") in ([], ["large.bin"])


@pytest.mark.parametrize("daemon", ["killed", "alive"])
@pytest.mark.thorough_on("alive")
def test_git_replaces_a_result_that_had_not_reached_the_file(own_site, daemon):
    output = {"output_type": "stream", "name": "stdout", "text": "from git\n"}
    cell = code_cell("print('ours')", "c", outputs=[output], execution_count=1)
    own_site.write("n.ipynb", notebook_json([cell, code_cell("1", "more")]))
    git(own_site, "init")
    git(own_site, "add", ".")
    path, agent = own_site.write("n.ipynb", notebook_json([cell])), own_site.agent()
    agent.ok("open_workspace", notebook="n.ipynb")
    agent.call("run_code", code=until_file("go"), scratch=True, wait=0)
    agent.call("run_cells", cells=["c"], wait=0)
    path.chmod(0o444)
    own_site.write("go", "")
    assert "ours" in agent.finish("wait_for_run")
    eventually(lambda: "file is behind" in agent.ok("workspace_status"))
    if daemon == "killed":
        own_site.kill_daemon()
    git(own_site, "checkout", "--", "n.ipynb")
    assert "--- output\nfrom git" in agent.ok("read_notebook", cell="c")
