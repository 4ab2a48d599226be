"""The kernel of a workspace that nobody uses stops, but only if nothing is lost by that."""

import gc

import pytest
from support.harness import eventually, is_alive
from support.policies import set_secret

IMPATIENT = "--kernel-idle", "0.2"


def leave_idle(site, agent):
    """The setting that counts is that of the latest agent."""
    name = agent.ok("workspace_status").meta["workspace"]
    site.agent(*IMPATIENT).ok("read_notebook", workspace=name)


def stopped(site, agent):
    pid = agent.host_pid()
    leave_idle(site, agent)
    eventually(lambda: not is_alive(pid))


def test_an_idle_kernel_stops_and_the_next_cell_has_its_variables(site, agent):
    agent.run("prices = [1, 2]")
    agent.run("prices.append(4); total = sum(prices)")
    agent.run("open('total.txt', 'w').write(str(total))")
    stopped(site, agent)
    reply = agent.run("print('<', total, prices, '>')")
    assert "< 7 [1, 2, 4] >" in reply
    assert "The kernel was stopped, as it was idle" in reply
    assert (reply.ran, reply.meta["stale"]) == (["c4"], [])
    assert agent.ok("run_cells").ran == []


def test_a_rebuild_runs_no_new_code_and_overwrites_no_change(site, agent):
    agent.run("a = 1")
    agent.run("b = 2")
    agent.run("c = b + 1")
    agent.run("open('a.txt', 'w').write(str(a))")
    stopped(site, agent)
    agent.edit({"op": "update", "cell": "c2", "source": "b = 5"})
    note = site.write("a.txt", "a person's")
    reply = agent.run("print('<', a, 'b' in dir(), '>')", scratch=True)
    assert "< 1 False >" in reply
    assert "The variables of c2, c3, c4 were not rebuilt" in reply
    assert note.read_text() == "a person's"


@pytest.mark.thorough
@pytest.mark.parametrize(
    ("tool", "arguments", "expected"),
    [
        ("read_notebook", {"variable": "x"}, "42"),
        ("run_cells", {"cells": ["c2"]}, "43"),
        ("run_cells", {}, "43"),
        ("run_code", {"cell": "c2", "code": "print(x + 2)"}, "44"),
        ("publish_notebook", {}, "REPRODUCIBLE"),
    ],
)
def test_any_call_after_an_idle_stop_works_at_once(site, agent, tool, arguments, expected):
    agent.run("x = 42")
    agent.run("print(x + 1)")
    stopped(site, agent)
    reply = agent.finish(tool, **arguments)
    assert (reply.status, expected in reply) == ("ok", True), reply


@pytest.mark.thorough
def test_tables_and_plots_are_rebuilt_after_a_resume_and_a_second_stop(site, agent):
    site.write("sales.csv", "n\n1\n2\n")
    agent.run("import pandas as pd, matplotlib.pyplot as plt\ndf = pd.read_csv('sales.csv')")
    agent.run("ax = df.plot(); plt.savefig('sales.png')")
    agent.run("df.describe()", scratch=True)
    name = agent.ok("workspace_status").meta["workspace"]
    stopped(site, agent)
    agent.finish("open_workspace", workspace=name)
    leave_idle(site, agent)
    eventually(lambda: site.command("log", name, "--json").stdout.count("idle_seconds") == 2)
    assert agent.value("df.n.sum()") == "3"


@pytest.mark.thorough
def test_a_secret_that_changes_while_the_workspace_is_out_of_memory_makes_its_readers_stale(
    site, agent
):
    set_secret(site, "RATE", "first-value")
    agent.run("import os; n = len(os.environ['RATE'])")
    agent.call("run_code", code="os._exit(1)", scratch=True)
    leave_idle(site, agent)
    core = site.in_process._daemon.core

    def has_left_memory():
        site.in_process.portal.call(gc.collect)
        return str(site.root) not in [one.manifest.root for one in list(core._loaded.values())]

    eventually(has_left_memory, 20)
    set_secret(site, "RATE", "another-value")
    assert agent.ok("read_notebook").meta["stale"] == ["c1"]


def _scratch(code):
    return lambda agent: agent.run(code, scratch=True)


def _cell(code):
    return lambda agent: agent.call("run_code", code=code, wait=50)


def _taken_over(agent):
    agent.site.command("take-over", agent.ok("workspace_status").meta["workspace"])


KEPT = {
    "scratch": _scratch("y = 2"),
    "changed by scratch": _scratch("x.append(2)"),
    "setting by scratch": _scratch("__import__('os').chdir('..')"),
    "edited": lambda agent: agent.edit({"op": "update", "cell": "c1", "source": "x = 2"}),
    "deleted": lambda agent: agent.edit({"op": "delete", "cell": "c1"}),
    "failed": _cell("y = 2; 1 / 0"),
    "appended": _cell("open('log.txt', 'a').write('once')"),
    "made a folder": _cell("import os; os.mkdir('out')"),
    "chance": _cell("import random; y = random.random()"),
    "clock": _cell("import time; y = time.time()"),
    "child": _cell("__import__('subprocess').Popen(['sleep', '999']);"),
    "orphan": _cell("__import__('os').system('sleep 999 > /dev/null 2>&1 &');"),
    "thread": _cell("import threading as t; t.Thread(target=t.Event().wait, daemon=True).start()"),
    "task": _cell(
        "import asyncio\nasync def f(): await asyncio.sleep(999)\nasyncio.create_task(f())"
    ),
    "person": _taken_over,
}


@pytest.mark.thorough_on(*(case for case in KEPT if case != "scratch"))
@pytest.mark.parametrize("case", KEPT)
def test_a_kernel_stays_if_stopping_it_would_lose_something(site, agent, case):
    agent.run("x = [1]")
    pid, name = agent.host_pid(), agent.ok("workspace_status").meta["workspace"]
    KEPT[case](agent)
    leave_idle(site, agent)
    # Workspaces are checked in turn, so this one's stop shows that the first was checked.
    other = site.agent()
    other.run("x = 1")
    stopped(site, other)
    assert is_alive(pid)
    if case == "person":
        site.command("hand-back", name)
        eventually(lambda: not is_alive(pid))


@pytest.mark.thorough
def test_a_daemon_exits_once_its_idle_kernels_have_stopped(own_site):
    agent = own_site.agent(*IMPATIENT, "--idle-exit", "1")
    name = agent.run("x = 42").meta["workspace"]
    daemon = own_site.daemon_pid
    agent.leave()
    eventually(lambda: not is_alive(daemon))
    assert own_site.agent().value("x", workspace=name) == "42"
