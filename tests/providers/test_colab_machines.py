"""Getting, keeping and releasing a Colab machine, against the emulator.

The fixtures end each test by checking that no machine is left and that no token was shown.
"""

import hashlib
import json
import shutil
import signal
import subprocess

import pytest
from support.harness import (
    CELLWRIGHT,
    ask_for,
    close,
    code_cell,
    eventually,
    notebook_json,
    read_valid,
    until_file,
)
from support.servers.package_index import source_files, wheel
from uv import find_uv_bin

# Also shortens the time for which a request without an answer may still come true.
IMPATIENT = ["--remote-timeout", "3"]


def test_each_kind_of_machine_is_asked_for_by_its_name(colab_site, colab, plane):
    agent = colab_site.agent(*plane)
    kinds = {
        "colab": ("colab", "NONE"),
        "Colab:cpu + HighMem": ("colab:CPU+highmem", "NONE"),
        "colab:t4": ("colab:T4", "T4"),
        "colab:L4+highmem": ("colab:L4", "L4"),
        "colab:G4": ("colab:G4", "G4"),
        "colab:A100+highmem": ("colab:A100+highmem", "A100"),
        "colab:H100": ("colab:H100", "H100"),
        "colab:V5E1": ("colab:v5e1", "V5E1"),
        "colab:v6e1": ("colab:v6e1", "V6E1"),
    }
    for typed, (runtime, accelerator) in kinds.items():
        assert ask_for(agent, colab, typed).meta["manifest"]["runtime"] == runtime
        (machine,) = colab.machines
        assert machine.accelerator == accelerator
        if accelerator not in ("L4", "V5E1", "V6E1"):
            assert machine.high_memory == runtime.endswith("highmem")
        assert "The machine is released" in close(agent)
        assert colab.machines == []


def test_a_mistyped_runtime_is_refused_before_anything_is_asked(colab_site, colab):
    agent = colab_site.agent()
    for runtime in ("colab:A10", "colab:T4+bigmem", "colab:v5e", "colab:GPU", "colab:@"):
        reply = agent.refused("invalid_input", "open_workspace", runtime=runtime)
        assert "T4, L4, G4, A100, H100, v5e1, v6e1" in reply
    agent.refused("invalid_input", "open_workspace", runtime="colab", in_place=True)
    agent.refused("invalid_input", "open_workspace", account="default")
    agent.refused("needs_sign_in", "open_workspace", runtime="colab", account="other")
    assert colab.requests == []
    assert agent.ok("list_workspaces").meta["workspaces"] == []


def test_each_refusal_has_its_own_message_and_leaves_nothing_open(colab_site, colab, plane):
    agent = colab_site.agent(*plane)
    messages = {
        "not_entitled": "not entitled to A100",
        "too_many": "too many runtimes",
        # On /tun/m that is a 503, which has its own test.
        **({"none_free": "no A100 machine free"} if plane else {}),
        "usage_quota": "used up its quota",
        "blocked": "blocked this account",
        # The public API has no word of its own for this one.
        **({} if plane else {"variant_quota": "no quota left for GPU"}),
    }
    for kind, message in messages.items():
        colab.refuse_next(kind)
        reply = agent.refused("runtime_unavailable", "open_workspace", runtime="colab:A100")
        assert message in reply
        colab.clear_faults()
    assert colab.created == 0
    ask_for(agent, colab, "colab:T4")
    assert agent.ok("list_files").meta["workspace"] == f"work-{len(messages) + 1}"


@pytest.mark.thorough_on("public")
def test_an_answer_that_is_lost_makes_no_second_machine(colab_site, colab, plane):
    agent = colab_site.agent(*plane, *IMPATIENT)
    faults = [
        lambda: colab.hold("assign", "after"),
        lambda: colab.hold("assign", "after").drop(),
        lambda: colab.fail("assign", 504, after_effect=True),
        lambda: colab.fail("assign", 503, after_effect=True),
        lambda: colab.fail("assign", 502),
        *([lambda: colab.fail("operation", 500)] if plane else []),
    ]
    for number, inject in enumerate(faults, 1):
        inject()
        ask_for(agent, colab, "colab:T4")
        assert (colab.created, len(colab.machines)) == (number, 1)
        close(agent)
        colab.clear_faults()


@pytest.mark.thorough
def test_a_machine_that_appears_after_we_gave_up_is_released(colab_site, colab, plane):
    agent = colab_site.agent(*plane, "--remote-timeout", "5")
    late, retries = colab.hold("assign"), [colab.hold("assign") for _ in range(3)]
    opening = agent.start("open_workspace", runtime="colab:T4", workspace="w", wait=50)
    for retry in retries:
        retry.drop()
    assert opening.result().meta["cellwright"]["error"] == "runtime_unavailable"
    assert "its machine is not released yet" in agent.ok("list_workspaces")
    late.go()
    eventually(lambda: "machine.released" in agent.log("machine"))
    assert (colab.created, colab.machines) == (1, [])


def crash_points(plane):
    steps = ["assign", "operation"] if plane else ["preflight", "assign"]
    return [(step, when) for step in [*steps, "keep_alive"] for when in ("before", "after")]


@pytest.mark.thorough_on("public")
def test_killing_the_daemon_at_each_step_of_allocation_forgets_nothing(
    own_colab_site, colab, plane
):
    site = own_colab_site
    agent = site.agent(*plane, *IMPATIENT)
    for step, when in crash_points(plane):
        colab.hold("data")
        held, name = colab.hold(step, when), f"{step}-{when}"
        agent.call("open_workspace", runtime="colab:T4", workspace=name, wait=0)
        assert held.reached.wait(60)
        site.kill_daemon()
        held.go()

        def is_settled(name=name):
            reply = agent.call("workspace_status", workspace=name)
            return reply.status == "ok" and not reply.meta["manifest"]["holds_machine"]

        eventually(is_settled)
        assert colab.machines == [], name
        colab.clear_faults()
    assert colab.created == len(crash_points(plane)) - (0 if plane else 2)


@pytest.mark.thorough_on("public")
def test_killing_the_daemon_at_each_step_of_release_forgets_nothing(own_colab_site, colab, plane):
    site = own_colab_site
    agent = site.agent(*plane)
    steps = ["unassign", "list"] if plane else ["unassign_preflight", "unassign", "list"]
    for step, when in [(step, when) for step in steps for when in ("before", "after")]:
        ask_for(agent, colab, "colab:T4")
        held = colab.hold(step, when)
        agent.call("close_workspace", wait=0)
        assert held.reached.wait(60)
        site.kill_daemon()
        held.drop()
        eventually(lambda: '"holds_machine": true' not in site.command("list", "--json").stdout)
        assert colab.machines == [], (step, when)
        colab.clear_faults()


def test_killing_the_daemon_while_files_move_loses_none(own_colab_site, colab):
    site = own_colab_site
    site.write("input.bin", b"i" * 1_000_000)
    agent, held = site.agent(), colab.hold("upload")
    agent.call("open_workspace", runtime="colab:T4", inputs=["input.bin"], wait=0)
    assert held.reached.wait(60)
    site.kill_daemon()
    held.drop()
    eventually(lambda: agent.call("list_workspaces").status == "ok")
    double = "open('model.bin', 'wb').write(open('input.bin', 'rb').read() * 2)"
    agent.run(double, inputs=["input.bin"])
    site.kill_daemon()
    agent.run("open('huge', 'w').truncate(10**11)")
    agent.ok("write_file", path="notes.txt", content="first")
    with site.without_room():
        assert agent.call("write_file", path="notes.txt", content="second").status == "refused"
    assert "first" in agent.ok("read_file", path="notes.txt")

    held, release = colab.hold("download"), colab.hold("unassign")
    agent.call("close_workspace", wait=0)
    assert held.reached.wait(60)
    site.kill_daemon()
    held.drop()
    site.command("list")
    assert release.reached.wait(60)
    site.kill_daemon()
    release.drop()
    eventually(lambda: "copied back, except huge (100 GB" in agent.ok("workspace_status"))
    assert (colab.machines, colab.created) == ([], 1)
    assert (agent.folder() / "model.bin").read_bytes() == b"i" * 2_000_000


@pytest.mark.thorough
def test_a_release_that_fails_is_said_and_tried_again(own_colab_site, colab, plane):
    agent = own_colab_site.agent(*plane)
    ask_for(agent, colab, "colab:T4")
    colab.fail("unassign", 500, times=None)
    closed = agent.finish("close_workspace")
    assert (closed.status, closed.error) == ("error", "runtime_unavailable")
    assert "release is not confirmed" in closed
    assert "machine not released yet" in own_colab_site.command("list").stdout
    assert "stays up" in own_colab_site.command("shutdown", expect=2).stderr
    assert "live machine" in agent.refused("denied", "forget_account", account="default")
    colab.clear_faults()
    eventually(lambda: colab.machines == [])


@pytest.mark.thorough_on("public")
def test_tokens_are_renewed_and_a_404_proves_nothing(colab_site, colab, plane):
    colab.token_seconds = 6
    agent = colab_site.agent(*plane, "--runtime", "colab:T4")
    agent.run("x = 1")
    (machine,) = colab.machines
    eventually(lambda: machine.keep_alives >= 4)
    assert ("list", 200) in colab.requests

    colab.token_seconds = 3600
    colab.expire_tokens()
    colab.fail("websocket", 404, times=3)
    colab.drop_sockets()
    assert agent.value("x") == "1"
    colab.expire_tokens()
    agent.ok("write_file", path="big.txt", content="x" * 400_000)
    assert colab.machines == [machine]

    status = agent.ok("workspace_status")
    assert "in use" in status.text.partition("T4")[2]
    assert "Compute units: 100.00 left; the account's machines use 1.19 an hour" in status
    assert f"empty.ipynb?dbu=%2Ftun%2Fm%2F{machine.endpoint}#datalabBackendUrl=" in status


@pytest.mark.thorough_on("public")
def test_a_reclaimed_machine_leaves_the_notebook_and_is_replaced(colab_site, colab, plane):
    colab_site.write("in.txt", "input")
    agent = colab_site.agent(*plane)
    colab.fail("keep_alive", 403, times=None)
    agent.ok("open_workspace", runtime="colab:T4+2026.07", inputs=["in.txt"], wait=50)
    assert "! Keep-alive fails" in agent.run("text = open('in' + '.txt').read()")
    assert "HTTP 403" in agent.log("machine.keep_alive_failed")
    agent.call("run_code", code=f"print('training')\n{until_file('go')}print(text)", wait=0)
    agent.wait_to_see("training")
    agent.ok("write_file", path="train.py", content="# by a tool")

    colab.clear_faults()
    colab.reclaim(colab.machines[0])
    lost = agent.finish("wait_for_run")
    assert (lost.status, lost.error) == ("interrupted", "runtime_lost")
    assert "The notebook is safe" in lost
    assert "the machine is gone" in agent.log("machine.keep_alive_stopped")
    assert "training" in agent.ok("read_notebook", cell="c2")
    assert "no machine now" in agent.ok("workspace_status")

    assert "by a tool" in agent.ok("read_file", path="train.py")
    agent.ok("write_file", path="go", content="")
    assert colab.created == 1
    assert "c2 ok\ntraining\ninput" in agent.finish("run_cells")
    assert (colab.created, colab.machines[0].version) == (2, "2026.07")


@pytest.mark.long
def test_a_checkpoint_outlives_a_machine_that_is_reclaimed_during_training(colab_site, colab):
    colab_site.write("in.txt", "input")
    agent = colab_site.agent()
    agent.ok("open_workspace", runtime="colab:T4", inputs=["in.txt"], wait=50)
    agent.ok("write_file", path="epoch-1.txt", content="early")
    training = (
        "import os\nos.remove('epoch-1.txt'); os.mkdir('saved')\n"
        f"open('saved/epoch-2.txt', 'w').write('weights'); print('saved')\n{until_file('never')}"
    )
    agent.call("run_code", code=training, wait=0)
    agent.wait_to_see("saved")
    [copies] = [path.parent for path in colab_site.home.glob("workspaces/*/files/epoch-1.txt")]
    eventually(lambda: not (copies / "epoch-1.txt").exists(), seconds=150)

    colab.reclaim(colab.machines[0])
    lost = agent.finish("wait_for_run")
    assert (lost.error, "files are as they were copied back" in lost) == ("runtime_lost", True)
    there = "open('saved/epoch-2.txt').read(), open('in.txt').read(), __import__('glob').glob('e*')"
    assert agent.value(there) == "weights input []"
    assert colab.created == 2


@pytest.mark.thorough
def test_a_machine_that_is_reclaimed_while_no_daemon_runs_is_reported(own_colab_site, colab):
    agent = own_colab_site.agent("--runtime", "colab")
    agent.run("x = 1")
    own_colab_site.kill_daemon()
    colab.reclaim(colab.machines[0])
    own_colab_site.command("list")
    assert "The notebook is safe" in agent.ok("read_notebook")
    assert agent.finish("run_cells").ran == ["c1"]


def test_an_idle_machine_is_released_but_never_a_busy_one(colab_site, colab):
    agent = colab_site.agent("--runtime", "colab:T4", "--colab-idle", "2")
    agent.run("import time\ntime.sleep(4)\nopen('model.txt', 'w').write('weights')")
    eventually(lambda: colab.machines == [])
    assert "was not used for 2 s" in eventually(
        lambda: "Its files were copied back" in (reply := agent.ok("list_files")) and reply
    )
    assert "weights" in agent.ok("read_file", path="model.txt")
    assert "sample_data" not in agent.ok("list_files")
    assert colab.created == 1
    assert agent.value("open('model.txt').read()") == "weights"


def test_expiry_releases_the_machine(colab_site, colab):
    policy = colab_site.write("short.yaml", "workspace_ttl: 2s")
    agent = colab_site.agent("--runtime", "colab:T4", "--policy", str(policy))
    agent.run("1")
    eventually(lambda: colab.machines == [])
    eventually(lambda: "EXPIRED" in agent.ok("list_workspaces"))


def test_another_runtime_moves_the_work_there(colab_site, colab):
    colab_site.write("in.txt", "input")
    agent = colab_site.agent()
    agent.ok("open_workspace", workspace="w", inputs=["in.txt"], wait=50)
    agent.run("open('steps.txt', 'a').write(open('in.txt').read() + '\\n')")
    colab_site.write("in.txt", "changed")
    for runtime in ("colab:T4", "colab:A100"):
        moved = agent.finish("open_workspace", workspace="w", runtime=runtime)
        assert "its files come along" in moved
        assert [machine.accelerator for machine in colab.machines] == [runtime[6:]]
        assert agent.finish("run_cells").ran == ["c1"]
    agent.run("import os; os.mkdir('empty'); kept = 1", scratch=True)
    colab.refuse_next("not_entitled")
    for code, runtime in {"runtime_unavailable": "colab:H100", "not_found": "colab:@typo"}.items():
        assert "stays on colab:A100" in agent.refused(
            code, "open_workspace", workspace="w", runtime=runtime
        )
    assert agent.value("kept") == "1"
    assert "is running" in agent.ok("open_workspace", workspace="w", runtime="colab:a100")
    agent.finish("open_workspace", workspace="w", runtime="local")
    assert colab.machines == []
    assert agent.value("open('steps.txt').read().split()") == "['input', 'changed', 'changed']"
    assert agent.value("open('in.txt').read()") == "changed"
    assert "empty/" in agent.ok("list_files")
    agent.refused("denied", "write_file", path="in.txt", content="")


@pytest.mark.thorough_on("public")
def test_runtimes_of_others_are_listed_attached_to_and_released_only_by_name(
    colab_site, colab, plane
):
    theirs, odd = colab.start_machine(accelerator="T4"), colab.start_machine(accelerator="Z9")
    hidden = colab.start_machine("second@example.com")
    (theirs.content / "theirs.csv").write_text("a,b")
    state = colab_site.write("state.json", json.dumps({"trainer": {"endpoint": theirs.endpoint}}))
    agent = colab_site.agent(*plane, "--colab-state", str(state))
    listed = {item["kind"]: item["name"] for item in agent.ok("list_workspaces").meta["runtimes"]}
    assert (listed.keys(), listed["T4"]) == ({"T4", "Z9"}, "trainer")

    agent.refused("not_found", "open_workspace", runtime=f"colab:@{hidden.endpoint}")
    agent.ok("open_workspace", runtime="colab:@trainer", workspace="w", wait=50)
    agent.run("open('ours.txt', 'w').write(open('theirs.csv').read())")
    assert "trainer (T4): used by w" in agent.ok("list_workspaces")
    agent.refused("denied", "open_workspace", runtime="colab:@trainer")
    closed = close(agent)
    assert "left running" in closed
    assert "Copied back: ours.txt." in closed
    assert (theirs in colab.machines, colab.created) == (True, 3)

    (theirs.content / "ours.txt").write_text("edited in the browser")
    agent.finish("open_workspace", workspace="w")
    assert "edited in the browser" in agent.ok("read_file", path="ours.txt")
    agent.refused("invalid_input", "close_workspace", workspace="w", release=listed["Z9"])
    close(agent, release="trainer")
    assert colab.machines == [odd, hidden]
    colab_site.command("close", "--release", listed["Z9"], *plane)
    assert colab.machines == [hidden]


@pytest.mark.thorough
def test_an_attached_machine_neither_reverts_nor_takes_the_workspaces_files(colab_site, colab):
    theirs = colab.start_machine()
    colab_site.write("data.csv", "old")
    agent = colab_site.agent("--runtime", f"colab:@{theirs.endpoint}", "--colab-idle", "2")
    agent.run(
        "for name in 'abc': open(name, 'w').write(open('data.csv').read())", inputs=["data.csv"]
    )
    eventually(
        lambda: "machine.detached" in colab_site.command("log").stdout.rpartition("attached")[2]
    )
    assert not (theirs.content / "data.csv").exists()
    agent.ok("write_file", path="a", content="ours")
    agent.ok("remove_file", path="b")
    agent.ok("write_file", path="c", content="ours")
    (theirs.content / "c").write_text("theirs")
    agent.run("pass")
    found = {p.name[:2]: p.read_text() for p in theirs.content.glob("[abc]*")}
    assert found == {"a": "ours", "c": "theirs", "c.": "ours"}


@pytest.mark.thorough
def test_killing_the_daemon_in_a_move_or_a_run_leaves_no_second_machine(own_colab_site, colab):
    site = own_colab_site
    agent = site.agent("--runtime", "colab:T4")
    agent.run("x = 1")
    held = colab.hold("assign", "after")
    agent.call("open_workspace", workspace="work-1", runtime="colab:A100", wait=0)
    assert held.reached.wait(60)
    site.kill_daemon()
    site.command("list")
    eventually(lambda: [machine.accelerator for machine in colab.machines] == ["T4"])
    assert agent.value("x") == "1"
    close(agent)

    code = f"open('begun', 'w').close()\n{until_file('go')}open('model', 'w').close()"
    notebook = site.write("train.ipynb", notebook_json([code_cell(code)]))
    command = [CELLWRIGHT, *site.flags, "run", notebook, "--runtime", "colab"]
    with subprocess.Popen(command, env=site.env):
        eventually(lambda: any((machine.content / "begun").exists() for machine in colab.machines))
        site.kill_daemon()
    (colab.machines[0].content / "go").touch()
    eventually(lambda: colab.machines == [])
    assert "model" in agent.ok("list_files", workspace="train")


@pytest.mark.parametrize("ending", ["failure", "ctrl-c"])
@pytest.mark.thorough_on("ctrl-c")
def test_run_brings_files_back_and_releases_however_it_ends(colab_site, colab, ending):
    last = "1 / 0" if ending == "failure" else f"open('begun', 'w').close()\n{until_file('never')}"
    cells = [code_cell("open('/content/model.txt', 'w').write('weights')"), code_cell(last)]
    notebook = colab_site.write("train.ipynb", notebook_json(cells))
    arguments = ["run", str(notebook), "--runtime", "colab:A100"]
    if ending == "failure":
        assert "model.txt" in colab_site.command(*arguments, expect=1).stdout
    else:
        with subprocess.Popen(
            [CELLWRIGHT, *colab_site.flags, *arguments], env=colab_site.env
        ) as run:
            eventually(lambda: any((m.content / "begun").exists() for m in colab.machines))
            run.send_signal(signal.SIGINT)
        assert run.returncode == 130
        eventually(lambda: colab.machines == [])
    assert (colab.created, colab.machines) == (1, [])
    assert read_valid(notebook).cells[0].outputs[0].data["text/plain"] == "7"
    agent = colab_site.agent()
    assert "weights" in agent.ok("read_file", path="model.txt", workspace="train")


def test_packages_are_installed_on_the_machine(colab_site, colab):
    # The emulated VM has no network and no installer, so it gets uv and serves its own index.
    machine = colab.start_machine()
    shutil.copy(find_uv_bin(), machine.content)
    file = machine.content / "simple/lib/lib-1.0-py3-none-any.whl"
    file.parent.mkdir(parents=True)
    file.write_bytes(wheel("lib", "1.0"))
    index = "packages: {index_url: 'http://127.0.0.1:8123/simple'}"
    agent = colab_site.agent_under(index, "--runtime", f"colab:@{machine.endpoint}")
    agent.run(
        "import http.server as h, threading\n!mkdir -p ~/.local/bin; cp uv ~/.local/bin\n"
        "index = h.HTTPServer(('127.0.0.1', 8123), h.SimpleHTTPRequestHandler)\n"
        "threading.Thread(target=index.serve_forever, daemon=True).start()"
    )
    assert "gives no SHA-256" in agent.finish("install_packages", packages=["lib"])
    link = f"{file.name}#sha256={hashlib.sha256(file.read_bytes()).hexdigest()}"
    file.with_name("index.html").write_text(f'<a href="{link}">{file.name}</a>')
    installed = agent.run("!rm -rf ~/.cache/uv\n!pip install lib\nimport lib\nlib.main()")
    assert (installed.meta["packages"], "lib 1.0" in installed) == (["lib==1.0"], True)
    assert "lib 1.0" in agent.ok("run_shell", command="lib-says")
    source = source_files("tool", "1.0", tools=["lib"], on_build="import lib; SEEN = lib.VERSION")
    for path, text in source.items():
        agent.ok("write_file", path=f"tool/{path}", content=text)
    assert "built 1.0" in agent.run(
        "%pip install ./tool\nimport tool.built as b\nprint('built', b.SEEN)"
    )
    assert "simple/lib/index.html" in close(agent)
