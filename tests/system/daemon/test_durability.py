"""Whatever dies, nothing acknowledged is lost, and the agent is told."""

import json
import os
import signal
import sqlite3
import subprocess
import time
from contextlib import closing

import psutil
import pytest
from support.harness import (
    CELLWRIGHT,
    REPOSITORY,
    BareClient,
    Reply,
    eventually,
    is_alive,
    processes_in,
    read_valid,
    until_file,
)

from cellwright import settings
from cellwright.daemon.link import dial


def test_a_client_killed_mid_cell_loses_no_output(site, agent):
    agent.ok("open_workspace")
    folder = agent.folder()
    code = (
        f"for n in range(10): print('line', n)\nopen('begun', 'w').close()\n"
        f"{until_file('go')}for n in range(10, 20): print('line', n)\n"
        f"open('ended', 'w').close()"
    )
    with BareClient(site) as doomed:
        doomed.call(1, "run_code", code=code, workspace="work-1")
        eventually((folder / "begun").exists)
    (folder / "go").touch()
    eventually((folder / "ended").exists)
    reply = site.agent().ok("wait_for_run", workspace="work-1")
    assert "\n".join(f"line {n}" for n in range(20)) in reply


@pytest.mark.parametrize("mode", ["legacy", "auto"])
@pytest.mark.quick
def test_a_killed_daemon_loses_no_cell_and_no_variable(own_site, mode):
    agent = own_site.agent(mode=mode)
    for number in range(5):
        agent.run(f"v{number} = {number}; print('output', v{number})")
    folder = agent.folder()
    code = f"runs = globals().get('runs', 0) + 1; print('before')\n{until_file('go')}"
    agent.call("run_code", code=code + "print('after')", wait=0)
    agent.wait_to_see("before")
    queued = agent.call("run_code", code="never = 1", wait=0).meta["run"]
    in_flight = agent.start("wait_for_run", run="r6")
    agent.ok("list_workspaces")

    own_site.kill_daemon()

    cut_off = Reply(in_flight.result())
    assert (cut_off.status, cut_off.error) == ("interrupted", "runtime_lost")
    still_going = agent.call("wait_for_run", run="r6", wait=1)
    assert still_going.status == "running"
    assert still_going.text.startswith("! The daemon stopped")
    assert "before" in still_going
    assert "its output is incomplete" in still_going
    (folder / "go").touch()
    broken = agent.call("wait_for_run", run="r6")
    assert (broken.status, broken.error) == ("interrupted", "runtime_lost")
    assert "after" in broken
    assert "ran to its end" in broken
    assert agent.call("wait_for_run", run=queued).status == "interrupted"
    assert agent.value("v0, v4, runs, 'never' in globals()") == "0 4 1 False"
    cells = agent.saved().cells
    assert [cell.outputs[0].text for cell in cells[:5]] == [f"output {n}\n" for n in range(5)]
    assert "Output is missing here" in cells[5].outputs[1].text
    assert cells[6].source == "never = 1"
    with closing(sqlite3.connect(own_site.home / "store.db")) as store:
        assert store.execute("PRAGMA integrity_check").fetchall() == [("ok",)]


def test_an_edit_acknowledged_just_before_a_kill_merges_with_one_made_during_the_outage(own_site):
    agent = own_site.agent()
    agent.run("a = 1")
    path = own_site.root / "notebooks/work-1.ipynb"
    eventually(lambda: path.exists() and read_valid(path).cells[0].execution_count)
    agent.edit({"op": "insert", "source": "b = 2"})
    own_site.kill_daemon()
    path.write_text(path.read_text().replace("a = 1", "a = 100"))
    assert "-a = 1  +a = 100" in own_site.agent().ok("open_workspace", workspace="work-1")
    assert [cell.source for cell in agent.saved().cells] == ["a = 100", "b = 2"]


def test_a_kill_in_the_middle_of_a_write_leaves_a_whole_notebook_and_no_litter(own_site):
    agent = own_site.agent()
    agent.ok("open_workspace")
    folder = own_site.root / "notebooks"
    eventually((folder / "work-1.ipynb").exists)
    agent.edit(*[{"op": "insert", "source": "x = 1\n" * 20}] * 10_000)
    eventually(lambda: len(os.listdir(folder)) > 1)
    own_site.kill_daemon()
    assert len(read_valid(folder / "work-1.ipynb").cells) in (0, 10_000)
    assert "another program" not in agent.ok("read_notebook")
    assert len(agent.saved().cells) == 10_000
    assert os.listdir(folder) == ["work-1.ipynb"]


def test_a_store_that_cannot_be_written_acknowledges_nothing_and_recovers(own_site):
    agent = own_site.agent()
    agent.run("x = 1")
    folder = agent.folder()
    agent.call("run_code", code=f"print('begun')\n{until_file('go')}print(2)", wait=0)
    agent.wait_to_see("begun")
    daemon = psutil.Process(own_site.daemon_pid)
    usual = daemon.rlimit(psutil.RLIMIT_FSIZE)
    # Every write now fails, as on a full disk.
    daemon.rlimit(psutil.RLIMIT_FSIZE, (0, usual[1]))
    (folder / "go").touch()
    assert "cannot be written" in agent.call("wait_for_run")
    agent.refused("runtime_unavailable", "run_code", code="x = 2")
    daemon.rlimit(psutil.RLIMIT_FSIZE, usual)
    ended = agent.call("wait_for_run", run="r2")
    assert (ended.status, ended.meta["error"]) == ("error", "runtime_unavailable")
    assert agent.value("x") == "1"
    assert [cell.id for cell in agent.saved().cells] == ["c1", "c2"]


def test_a_prompt_can_still_be_answered_after_the_daemon_was_killed(own_site):
    agent = own_site.agent()
    assert agent.call("run_code", code="name = input('Who? ')").status == "needs_input"
    own_site.kill_daemon()
    assert agent.call("wait_for_run").status == "needs_input"
    agent.call("control_kernel", action="input", text="me")
    assert agent.value("name") == "me"


def test_a_request_is_not_repeated_across_a_kill(own_site):
    agent = own_site.agent()
    agent.run("n = 0")
    folder = agent.folder()
    first = agent.run("n += 1", request_id="answered")
    slow = f"n += 10; open('begun', 'w').close()\n{until_file('go')}"
    in_flight = agent.start("run_code", code=slow, request_id="cut off")
    eventually((folder / "begun").exists)
    own_site.kill_daemon()
    in_flight.result()
    (folder / "go").touch()
    assert agent.run("n += 1", request_id="answered").text == first.text
    agent.refused("runtime_lost", "run_code", code=slow, request_id="cut off")
    assert agent.value("n") == "11"


def test_a_request_that_a_dying_daemon_never_read_goes_to_the_next_one(own_site):
    with BareClient(own_site) as client:
        client.call(1, "run_code", code="n = 0", wait=50)
        client.receive()
        os.kill(own_site.daemon_pid, signal.SIGSTOP)
        eventually(lambda: psutil.Process(own_site.daemon_pid).status() == psutil.STATUS_STOPPED)
        client.call(2, "run_code", code="n += 1; f'n is {n}'", wait=50)
        time.sleep(0.5)  # For the relay to pass it on; if it is slower, it finds no daemon.
        own_site.kill_daemon()
        assert "n is 1" in client.receive()["result"]["content"][0]["text"]


def test_a_shell_command_ends_with_a_killed_daemon(own_site):
    agent = own_site.agent()
    agent.ok("open_workspace")
    agent.call("run_shell", command="echo pid=$$ $(readlink /proc/self/ns/pid); sleep 600", wait=0)
    inner, namespace = agent.wait_to_see("pid=").text.split("pid=")[1].split()[:2]
    pid = processes_in(agent.folder(), namespace)[int(inner)]
    own_site.kill_daemon()
    eventually(lambda: not is_alive(pid))
    assert agent.call("wait_for_run").status == "interrupted"


def test_a_kernel_that_nobody_adopts_ends_itself(own_site):
    agent = own_site.agent("--orphan-timeout", "1")
    kernel = agent.host_pid()
    own_site.kill_daemon()
    eventually(lambda: not is_alive(kernel))
    assert "! The kernel died" in agent.run("1")


def test_yesterdays_notebook_opens_with_the_same_cells(own_site):
    agent = own_site.agent()
    agent.run("x = 1", cell="first")
    agent.edit({"op": "insert", "kind": "markdown", "source": "# Notes", "cell": "notes"})
    agent.leave()
    daemon = own_site.daemon_pid
    own_site.command("shutdown")
    assert not is_alive(daemon)
    assert [c.id for c in read_valid(own_site.root / "notebooks/work-1.ipynb").cells] == [
        "first",
        "notes",
    ]
    reply = own_site.agent().ok("open_workspace", notebook="notebooks/work-1.ipynb")
    assert "first v1 TRANSFORM not run in this kernel: x = 1\nnotes v1 markdown" in reply
    assert "The kernel is new" in reply


def test_sigterm_saves_and_leaves_the_kernel_for_the_next_daemon(own_site):
    agent = own_site.agent()
    agent.run("x = 7")
    own_site.kill_daemon(signal.SIGTERM)
    assert read_valid(own_site.root / "notebooks/work-1.ipynb").cells[0].execution_count == 1
    assert "int\n7" in agent.ok("read_notebook", variable="x")


def test_clients_that_only_look_leave_nothing_behind(own_site):
    for agent in [own_site.agent("--idle-exit", "1") for _ in range(3)]:
        assert agent.tools()
    daemon = own_site.daemon_pid
    own_site.leave()
    eventually(lambda: not is_alive(daemon))
    assert json.loads(own_site.command("list", "--json").stdout) == []


def test_clients_that_start_together_share_one_daemon(own_site):
    command = [CELLWRIGHT, *own_site.flags, "list"]
    clients = [subprocess.Popen(command, env=own_site.env) for _ in range(4)]
    assert [client.wait() for client in clients] == [0] * 4


def test_an_idle_daemon_makes_way_for_a_newer_client(own_site):
    agent = own_site.agent()
    agent.run("x = 3")
    old_daemon = own_site.daemon_pid
    given = settings.resolve({"home": str(own_site.home), "root": str(own_site.root)})
    hello = {"kind": "control", "connection": "new", "version": "99", "settings": given.to_json()}

    def is_welcomed():
        with dial(own_site.home) as connection:
            connection.sendall(json.dumps(hello).encode() + b"\n")
            return bool(connection.recv(1000))

    assert is_welcomed(), "it has a client, so it stays"
    agent.leave()
    eventually(lambda: not is_welcomed())
    eventually(lambda: not is_alive(old_daemon))
    assert own_site.agent().value("x", workspace="work-1") == "3"


def test_a_store_from_a_newer_version_is_refused_untouched(own_site):
    own_site.home.mkdir()
    path = own_site.home / "store.db"
    with closing(sqlite3.connect(path)) as store:
        store.execute("PRAGMA user_version = 999")
    before = path.read_bytes()
    assert "upgrade Cellwright" in own_site.command("list", expect=2).stderr
    assert path.read_bytes() == before
    path.unlink()


def test_a_store_of_the_first_format_opens_whole(own_site):
    agent = own_site.agent()
    agent.run("print('from before')")
    own_site.command("shutdown")
    first_script = REPOSITORY / "src/cellwright/store/migrations/0001_initial.sql"
    (own_site.home / "store.db").rename(own_site.home / "newer.db")
    with closing(sqlite3.connect(own_site.home / "store.db")) as old:
        old.executescript(f"{first_script.read_text()}; PRAGMA user_version = 1")
        tables = old.execute("SELECT name FROM sqlite_master WHERE type = 'table'").fetchall()
        old.execute("ATTACH ? AS newer", [str(own_site.home / "newer.db")])
        for (table,) in tables:
            old.execute(f"INSERT INTO {table} SELECT * FROM newer.{table}")
        manifest = json.loads(old.execute("SELECT body FROM workspaces").fetchone()[0])
        fields = list(manifest)[: list(manifest).index("one_shot") + 1]
        old.execute(
            "UPDATE workspaces SET body = ?", [json.dumps({f: manifest[f] for f in fields})]
        )
        old.commit()
    assert "cell.inserted" in own_site.command("log", "work-1").stdout
    assert "from before" in agent.ok("read_notebook", cell="c1")
    agent.ok("open_workspace", workspace="work-1", wait=50)
