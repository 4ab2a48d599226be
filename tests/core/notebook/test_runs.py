import json
import os
import signal

import pytest
from support.harness import Reply, code_cell, eventually, is_alive, notebook_json, until_file


@pytest.mark.quick
def test_a_slow_cell_answers_running_and_later_waits_give_only_what_is_new(agent):
    agent.run("1")
    code = f"print('early')\n{until_file('go')}print('late')"
    started = agent.call("run_code", code=code, wait=0)
    assert (started.status, started.ran) == ("running", ["c2"])
    assert "wait_for_run" in started
    agent.wait_to_see("early")
    assert "busy with r2" in agent.ok("workspace_status")
    (agent.folder() / "go").touch()
    finished = agent.ok("wait_for_run", run=started.meta["run"])
    assert "late" in finished
    assert "early" not in finished


def test_progress_is_notified_and_silence_is_not_taken_for_death(agent):
    agent.run("import time")
    messages = []

    async def progress(progress, total, message):
        messages.append(message)

    code = "print('epoch 1'); time.sleep(20); print('awake')"
    assert "awake" in Reply(agent.start("run_code", progress, code=code).result())
    assert "c2: epoch 1" in messages


@pytest.mark.quick
def test_eight_calls_at_once_each_run_once_in_one_workspace(agent):
    code = "globals().setdefault('seen', []).append({0}); print('own output {0}')"
    calls = [agent.start("run_code", code=code.format(n)) for n in range(8)]
    replies = [Reply(call.result()) for call in calls]
    for number, reply in enumerate(replies):
        assert reply.text.count("own output") == 1
        assert f"own output {number}" in reply
    assert agent.value("sorted(seen)") == str(list(range(8)))


@pytest.mark.quick
def test_input_is_answered_through_control_kernel(agent):
    asked = agent.call("run_code", code="print('Hello', input('Name? '))")
    assert asked.status == "needs_input"
    assert "'Name? '" in asked
    assert "a person" in asked
    assert agent.ok("workspace_status").meta["manifest"]["status"] == "WAITING_HUMAN"
    assert "asks for input" in agent.call("run_code", code="1")
    assert "Hello world" in agent.ok("control_kernel", action="input", text="world")
    assert agent.ok("workspace_status").meta["manifest"]["status"] == "RUNNING"
    agent.refused("invalid_input", "control_kernel", action="input", text="again")


@pytest.mark.quick
def test_a_password_is_never_recorded_even_if_the_cell_prints_it(own_site):
    agent = own_site.agent()
    code = "import getpass\nkey = getpass.getpass()\nprint(len(key), key)\nraise ValueError(key)"
    assert agent.call("run_code", code=code).status == "needs_input"
    reply = agent.call("control_kernel", action="input", text="tangerine-42", request_id="pw")
    assert "12 [password]" in reply
    assert "tangerine" not in reply.text + agent.ok("read_notebook", variable="key").text
    agent.saved()
    files = [p for top in (own_site.home, own_site.root) for p in top.rglob("*") if p.is_file()]
    assert own_site.home / "store.db" in files
    assert [path for path in files if b"tangerine" in path.read_bytes()] == []


def test_a_password_that_starts_with_another_is_hidden_whole(agent):
    agent.call("run_code", code="from getpass import getpass\nkeys = [getpass() for _ in range(8)]")
    for length in range(8):
        agent.call("control_kernel", action="input", text="kumquat" + "#" * length)
    assert agent.run("print(*keys)").text.count("[password]") == 8
    assert "#" not in agent.value("keys")


@pytest.mark.quick
def test_a_time_limit_stops_the_cell_and_keeps_its_output_and_the_variables(agent):
    agent.run("import time; x = 5")
    reply = agent.call("run_code", code="print('so far'); time.sleep(30)", timeout=1)
    assert reply.status == "timed_out"
    assert "so far" in reply
    assert "no longer running, and variables are kept" in reply
    assert agent.value("x") == "5"


@pytest.mark.parametrize(
    ("code", "how_far", "kept"),
    [
        ("while True: pass", "An interrupt stopped it", True),
        ("await __import__('asyncio').sleep(600)", "An interrupt stopped it", True),
        ("input()", "An interrupt stopped it", True),
        ("try: time.sleep(600)\nexcept KeyboardInterrupt: pass", "ran to its end first", True),
        ("re.match('(a+)+$', 'a' * 60 + 'b')", "SIGINT stopped it", True),
        ("signal.signal(2, signal.SIG_IGN)\nwhile True: pass", "the kernel was killed", False),
    ],
)
def test_an_interrupt_escalates_and_says_how_far_it_went(agent, code, how_far, kept):
    agent.run("import re, signal, time; x = 5")
    agent.call("run_code", code=f"print('begun')\n{code}", wait=1)
    eventually(lambda: "output\nbegun" in agent.ok("read_notebook", cell="c2"))
    reply = agent.call("control_kernel", action="interrupt")
    assert reply.status == "interrupted"
    assert how_far in reply
    assert agent.value("'x' in globals()") == str(kept)
    assert "Nothing is running" in agent.ok("control_kernel", action="interrupt")


def test_an_interrupt_just_before_a_cell_leaves_none_of_our_code_in_its_output(agent):
    # Our look at the packages gives up the GIL, so an early interrupt tends to land in it.
    agent.run(
        "import os, signal\n"
        "readlink = os.readlink\n"
        "def interrupted(path):\n"
        "    os.readlink = readlink\n"
        "    signal.raise_signal(signal.SIGINT)\n"
        "os.readlink = interrupted"
    )
    agent.run("print(os.readlink is readlink)")
    assert [output.get("text") for output in agent.saved().cells[1].outputs] == ["True\n"]


@pytest.mark.parametrize(
    ("code", "cause"),
    [("os._exit(3)", "exit code 3"), ("time.sleep(0.08); ctypes.string_at(0)", "SIGSEGV")],
)
@pytest.mark.quick
def test_a_dead_kernel_is_reported_with_the_output_so_far(agent, code, cause):
    reply = agent.call("run_code", code=f"import ctypes, os, time\nprint('last words')\n{code}")
    assert reply.status == "kernel_died"
    assert "last words" in reply
    assert cause in reply
    assert "The kernel is new" in agent.run("1 + 1")
    assert agent.saved().cells[0].outputs[0].text == "last words\n"


def test_a_kernel_that_dies_while_idle_opens_the_next_reply_and_leaves_no_children(agent):
    agent.run(
        "import os, subprocess\np = subprocess.Popen(['sleep', '600'], start_new_session=True)"
    )
    child = agent.host_pid("p.pid")
    os.kill(agent.host_pid(), signal.SIGKILL)
    eventually(lambda: agent.ok("read_notebook").text.startswith("! The kernel died (SIGKILL"))
    assert not is_alive(child)


@pytest.mark.quick
def test_a_restart_ends_the_queue_and_loses_the_variables(agent):
    agent.run("x = 1")
    running = agent.call("run_code", code="while True: pass", wait=0.5).meta["run"]
    queued = agent.call("run_code", code="y = 2", wait=0)
    assert "queued behind r2" in queued
    agent.ok("control_kernel", action="restart")
    for run in (running, queued.meta["run"]):
        assert agent.call("wait_for_run", run=run).status == "interrupted"
    assert agent.value("{'x', 'y'} & set(globals())") == "set()"


def test_closing_returns_even_if_the_kernel_will_not_end(agent):
    agent.run("import atexit, os, time; atexit.register(time.sleep, 600)")
    kernel = agent.host_pid()
    agent.ok("close_workspace")
    assert not is_alive(kernel)


@pytest.mark.thorough
def test_the_queue_has_a_limit(agent):
    agent.call("run_code", code="import time; time.sleep(600)", wait=0)
    for _ in range(999):
        agent.call("run_code", code="1", scratch=True, wait=0)
    agent.refused("too_large", "run_code", code="1")
    assert agent.cell_ids() == ["c1"]


@pytest.mark.quick
def test_scratch_code_stays_out_of_the_notebook_but_not_out_of_the_log(agent):
    agent.run("a = 1")
    assert agent.run("peek = a + 1", scratch=True).meta["cells"] == []
    agent.run("peek")
    assert "peek = a + 1" in agent.ok("workspace_status", log=20, event_type="run.queued")
    assert [(c.source, c.execution_count) for c in agent.saved().cells] == [
        ("a = 1", 1),
        ("peek", 2),
    ]


@pytest.mark.quick
def test_run_cells_stops_at_the_first_error_and_follows_tags(site, agent):
    cells = [
        code_cell("1/0", "expected", metadata={"tags": ["raises-exception"]}),
        code_cell("1/0", "skipped", metadata={"tags": ["skip-execution"]}),
        code_cell("undefined", "broken"),
        code_cell("1", "after"),
    ]
    site.write("tags.ipynb", notebook_json(cells))
    agent.ok("open_workspace", notebook="tags.ipynb")
    reply = agent.call("run_cells")
    assert (reply.status, reply.ran) == ("error", ["expected", "broken"])
    assert "Not run: after" in reply
    agent.edit({"op": "update", "cell": "broken", "source": "2"})
    assert agent.ok("run_cells").ran == ["broken", "after"]
    assert "up to date" in agent.ok("run_cells")
    assert agent.ok("run_cells", restart=True).ran == ["expected", "broken", "after"]


def test_output_from_a_thread_after_its_cell_has_ended_is_kept(agent):
    agent.run("import threading\nthreading.Timer(0.3, print, ['afterwards']).start()")
    eventually(lambda: "output\nafterwards" in agent.ok("read_notebook", cell="c1"))


def test_a_policy_file_caps_a_cells_time(site):
    policy = site.write("policy.yaml", "execution: {max_cell_runtime: 1s}")
    agent = site.agent("--policy", str(policy))
    assert agent.call("run_code", code="while True: pass").status == "timed_out"
    agent.refused("denied", "run_code", code="1", timeout=5)
    site.agent().run("1", timeout=5, workspace="work-1")


@pytest.mark.quick
def test_arguments_as_clients_really_send_them(agent):
    edits = json.dumps([{"op": "insert", "source": "print('hi')"}])
    agent.ok("open_workspace", notebook=None, wait="600")
    agent.ok("edit_cells", edits=edits)
    assert "hi" in agent.ok("run_cells", cells="c1", restart="false")


def test_run_cells_waits_for_a_cell_that_is_on_its_way_instead_of_running_it_twice(agent):
    agent.run("import time; n = 0")
    agent.call("run_code", code="time.sleep(2); n += 1", wait=0)
    agent.ok("run_cells")
    assert agent.value("n") == "1"


@pytest.mark.parametrize("edit", [{"op": "delete"}, {"op": "update", "source": "ran = 2"}])
@pytest.mark.quick
def test_a_cell_that_changes_while_it_is_queued_is_not_run(agent, edit):
    agent.call("run_code", code="input()")
    queued = agent.call("run_code", code="ran = 1", cell="later").meta["run"]
    agent.edit({**edit, "cell": "later"})
    agent.ok("control_kernel", action="input", text="")
    reply = agent.call("wait_for_run", run=queued)
    assert (reply.status, reply.error) == ("interrupted", "stale_revision")
    assert agent.value("'ran' in globals()") == "False"


def test_a_close_wins_over_a_restart_that_it_overtakes(site, agent):
    agent.run("import atexit, time; atexit.register(time.sleep, 600)")
    restart = agent.start("run_cells", restart=True)
    eventually(lambda: "Kernel: none" in agent.ok("workspace_status"))
    agent.ok("close_workspace")
    restart.result()
    assert "COMPLETED" in agent.ok("workspace_status")


def test_what_c_code_writes_last_is_in_its_own_cell_and_whole(agent):
    # With the interpreter's lock held, so that no other thread can have read it.
    agent.run("import ctypes; write = ctypes.PyDLL(None).write")
    for number in range(30):
        text = "é" * 600 + str(number)
        reply = agent.run(f"data = b'.' + {text!r}.encode(); write(1, data, len(data));")
        assert f".{text}\n" in reply


def test_a_large_display_is_masked_and_keeps_its_place_among_the_outputs(agent):
    token = "'ghp_' + 'a1' * 18"
    large = f"display({{'application/json': [{token}, *[0.5] * 150_000]}}, raw=True)"
    agent.run(f"print('before')\n{large}\nprint('after')")
    before, shown, after = agent.saved().cells[0].outputs
    assert (before.text, after.text) == ("before\n", "after\n")
    assert shown.data["application/json"] == ["[secret]", *[0.5] * 150_000]
