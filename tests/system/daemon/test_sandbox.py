"""Each level of the sandbox, against the tests' own files and loopback servers."""

import ast
import asyncio
import json
import os
import shutil
import socket
import subprocess
import sys
import tempfile
import venv
from pathlib import Path

import psutil
import pytest
from support.harness import REPOSITORY, code_cell, eventually, is_alive, notebook_json
from support.sandboxes import AS_IN_DOCKER, WITHOUT_LANDLOCK

from cellwright.daemon.link import socket_path
from cellwright.runtimes.api.launch import Confinement, Launch
from cellwright.runtimes.api.provider import MachineRequest
from cellwright.runtimes.local.cgroups import writable_parents
from cellwright.runtimes.local.mounts import gpu_devices
from cellwright.runtimes.local.provider import LocalProvider

WORKS = """
import os, socket
def works(action):
    try:
        action()
    except OSError:
        return False
    return True
"""


def successes(agent, attempts):
    listed = ", ".join(f"{name!r}: lambda: {action}" for name, action in attempts.items())
    agent.run(f"{WORKS}\nattempts = {{{listed}}}", scratch=True)
    return set(ast.literal_eval(agent.value("[key for key in attempts if works(attempts[key])]")))


def without_bwrap(tmp_path):
    return {"PATH": str(tmp_path / "no-programs")}


@pytest.mark.parametrize("level", ["bubblewrap", "Landlock"])
def test_the_host_is_out_of_reach_only_in_a_sandbox(own_site, tmp_path, level):
    env = {"A_SECRET": "1", **(without_bwrap(tmp_path) if level == "Landlock" else {})}
    free = own_site.agent_under("sandbox: none", env=env)
    own_site.write("input.csv", "1")
    free.ok("open_workspace", workspace="free")
    secret = tmp_path / "secret"
    secret.touch()
    with socket.create_server(("127.0.0.1", 0)) as server:
        attempts = {
            "read": f"open({str(secret)!r})",
            "write": f"open({str(secret)!r}, 'r+')",
            "mode": f"os.chmod({str(secret)!r}, 0o666)",
            "time": f"os.utime({str(secret)!r})",
            "settings": "os.stat('/etc/shells')",
            "store": f"open({str(own_site.home)!r} + '/daemon.log')",
            "neighbour": f"os.listdir({str(free.folder())!r})",
            "daemon": f"socket.socket(socket.AF_UNIX).connect({str(socket_path(own_site.home))!r})",
            "variables": f"open('/proc/{own_site.daemon_pid}/environ').read()",
            "loopback": f"socket.create_connection({server.getsockname()})",
            "packages": "os.mkdir(os.environ['PYTHONPATH'].split(':')[0] + '-planted')",
            "scripts": "open(__import__('sys').argv[0], 'a')",
        }
        assert successes(free, attempts) == set(attempts)
        agent = own_site.agent(env=env)
        agent.ok("open_workspace", workspace="confined", inputs=["input.csv"])
        assert successes(agent, {**attempts, "input": "open('input.csv', 'a')"}) == set()
    assert f"Sandbox: {level}" in agent.ok("workspace_status")
    assert agent.call("run_shell", command=f"cat {secret}").status == "error"
    free.ok("run_shell", command=f"cat {secret}")
    # git stops if it can see the system's configuration, and not read it.
    agent.ok(
        "run_shell", command=f"{shutil.which('git')} init $TMPDIR/new && touch a && chmod +x a"
    )
    usual = agent.run(
        "import getpass, multiprocessing, tempfile, pandas as pd, cellwright\n"
        "getpass.getuser(); tempfile.mkdtemp(); open(os.path.expanduser('~/x'), 'w').close()\n"
        "with multiprocessing.Pool(2) as pool: pd.Series(pool.map(abs, [-1, 2])).plot()"
    )
    assert len(usual.images) == 1


OWN_SOCKETS = """
import multiprocessing, os, socket, subprocess
with multiprocessing.Manager() as manager:
    assert manager.dict(a=1)["a"] == 1
# CUDA names its threads, in a child too.
subprocess.run("echo name > /proc/self/task/$$/comm", shell=True, check=True)
# As CUDA does, and then more often than the watcher remembers.
for number in range(600):
    name = f"\\0own-{os.urandom(8).hex()}"
    with socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET) as server:
        server.bind(name); server.listen()
        with socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET) as client:
            client.connect(name); client.send(b"1"); client.send(b"2")
            with server.accept()[0] as served:
                assert served.recv(9) == b"1"
"""


@pytest.mark.parametrize("kind", ["bubblewrap", "Landlock", AS_IN_DOCKER])
@pytest.mark.parametrize("network", ["NO_NETWORK", "FULL_NETWORK"])
@pytest.mark.thorough_on("FULL_NETWORK-bubblewrap", f"FULL_NETWORK-{AS_IN_DOCKER}")
@pytest.mark.thorough_on(f"NO_NETWORK-{AS_IN_DOCKER}")
def test_unix_sockets_reach_own_servers_however_long_the_path_is(site_on, kind, network):
    site = site_on(kind)
    agent = site.agent_under(f"network_profile: {network}")
    agent.finish("open_workspace", workspace="a-long-name-for-the-churn-analysis", in_place=False)
    agent.run(OWN_SOCKETS)
    daemon = f"socket.socket(socket.AF_UNIX).connect({str(socket_path(site.home))!r})"
    assert successes(agent, {"daemon": daemon}) == set()
    assert "REPRODUCIBLE" in agent.finish("publish_notebook", wait=50)


def test_no_trap_of_bubblewrap_is_left_open(site, agent):
    agent.run("import os, signal, socket, subprocess; child = subprocess.Popen(['sleep', '600'])")
    child = agent.host_pid("child.pid")
    assert "CapEff:\t0000000000000000" in agent.ok("run_shell", command="cat /proc/self/status")
    assert agent.value("os.access('/proc/sys/kernel/core_pattern', os.W_OK)") == "False"
    assert agent.value("socket.gethostbyname('localhost')") == "127.0.0.1"
    # Left open, it would try for ever to reach a socket that the sandbox does not show.
    assert agent.value("get_ipython().kernel.debug_shell_socket.closed") == "True"
    launcher = psutil.Process(agent.host_pid()).parent().parent()
    assert (launcher.name(), launcher.environ().get("FASTMCP_CHECK_FOR_UPDATES")) == ("bwrap", None)
    stopping = "os.kill(os.getppid(), signal.SIGSTOP)\nwhile True: pass"
    assert "variables are kept" in agent.call("run_code", code=stopping, timeout=1)
    eventually(lambda: not is_alive(child))
    agent.ok("close_workspace")
    assert not is_alive(launcher.pid)


def test_work_in_place_leaves_history_and_secrets_alone(own_site):
    own_site.root = own_site.home.parent
    own_site.flags += ["--root", str(own_site.root)]
    for path in (".git/config", "accounts/a/.config/colab-cli/token", "config/cellwright/x"):
        own_site.write(path, "")
    venv.create(own_site.root / "tools/env", symlinks=True)
    python = ("--python", str(own_site.root / "tools/env/bin/python"))
    attempts = {
        "project": "open('result.txt', 'w')",
        "git": "open('.git/config', 'a')",
        "sign-in": "open('accounts/a/.config/colab-cli/token')",
        "configuration": "open('config/cellwright/x')",
        "store": "open('home/daemon.log')",
        "environment": "open('tools/env/pyvenv.cfg', 'a')",
        "policy": "open('policy-1.yaml', 'a')",
        "renaming": "(os.rename('accounts', 'moved'), os.rename('moved', 'accounts'))",
    }
    for name, policy in (("free", "none"), ("confined", "best_available")):
        agent = own_site.agent_under(f"sandbox: {policy}", *python)
        agent.finish("open_workspace", workspace=name)
        # With no sandbox the watcher still refuses, and policy-1.yaml is not that client's.
        assert successes(agent, attempts) == {"project", *["policy"] * (name == "free")}


def test_landlock_admits_that_it_cannot_hide_a_home_in_the_project(own_site, tmp_path):
    agent = own_site.agent("--root", str(own_site.home.parent), env=without_bwrap(tmp_path))
    assert agent.call("run_shell", command="cat home/daemon.log").status == "error"
    status = agent.ok("workspace_status")
    assert status.meta["guarantees"]["file isolation"] == "absent"
    assert "cannot protect" in status


def test_a_level_is_proved_and_doctor_says_why_a_better_one_failed(own_site, tmp_path):
    def finding(*prefix, **env):
        command = [*prefix, sys.executable, "-m", "cellwright", *own_site.flags, "doctor", "--json"]
        printed = subprocess.check_output(command, env={**own_site.env, **env})
        return next(f["message"] for f in json.loads(printed) if f["check"] == "sandbox")

    assert finding().startswith("bubblewrap")
    idle = own_site.write(
        "bwrap", '#!/bin/sh\nwhile [ "$1" != -- ]; do shift; done\nshift\nexec "$@"'
    )
    idle.chmod(0o755)
    weaker = finding(PATH=str(idle.parent))
    assert weaker.startswith("Landlock and seccomp (weaker")
    assert "reached its own folder, a file of the host, the host's loopback" in weaker
    none = finding(*WITHOUT_LANDLOCK, **without_bwrap(tmp_path))
    assert none.startswith("none")
    assert "install bubblewrap" in none


@pytest.mark.parametrize("sandbox", [True, False])
def test_a_tree_is_measured_frozen_and_ended(tmp_path, sandbox):
    spin = "setsid python -c 'x = b\"x\" * 100_000_000\nwhile True: pass' & wait"

    async def scenario():
        home = tmp_path / "home"
        machine = await LocalProvider(home).acquire(MachineRequest("local", home / "w", None))
        launch = Launch(sys.executable, ".", 0, Confinement(sandbox))
        process = await machine.start_shell(spin, launch, print, print)

        async def spent_in_a_moment():
            before = await process.usage()
            await asyncio.sleep(0.4)
            return (await process.usage()).cpu_seconds - before.cpu_seconds

        async def until(condition):
            async with asyncio.timeout(60):
                while not await condition():
                    pass

        async def spins():
            return await spent_in_a_moment() > 0.05 and (await process.usage()).memory_bytes > 1e8

        async def rests():
            return await spent_in_a_moment() == 0

        try:
            for change, condition in ((process.thaw, spins), (process.freeze, rests)) * 2:
                change()
                await until(condition)
        finally:
            process.kill()
        assert await process.ended() == -9

    asyncio.run(scenario())


def test_limits_on_memory_and_file_size_hold(tmp_path):
    async def outcome(command, **limits):
        home = tmp_path / "home"
        machine = await LocalProvider(home).acquire(MachineRequest("local", home / "w", None))
        launch = Launch(sys.executable, ".", 0, Confinement(**limits))
        process = await machine.start_shell(command, launch, print, print)
        await process.usage()
        return await process.ended() == 0, process.ran_out_of_memory

    write, allocate = "head -c 2000000 /dev/zero > big", "python -c 'b\"x\" * 300_000_000'"
    assert asyncio.run(outcome(f"{write} && {allocate}")) == (True, False)
    assert asyncio.run(outcome(write, file_bytes=1_000_000)) == (False, False)
    # Without cgroups it is the core that samples, and nothing stops the command here.
    expected = (False, True) if writable_parents() else (True, False)
    assert asyncio.run(outcome(allocate, memory_bytes=100_000_000)) == expected


def test_a_kernel_that_was_frozen_when_its_daemon_died_is_adopted(own_site):
    agent = own_site.agent()
    agent.run("x = 5")
    kernel = psutil.Process(agent.host_pid())
    own_site.kill_daemon()
    (lease,) = socket_path(own_site.home).parent.glob("*/lease")
    with socket.socket(socket.AF_UNIX) as earlier_daemon:
        earlier_daemon.connect(str(lease))
        earlier_daemon.sendall(b"F")
        eventually(lambda: kernel.status() == psutil.STATUS_STOPPED)
    assert agent.value("x") == "5"


def test_an_ordinary_user_is_confined_too(own_site):
    """Root becomes one with the system's Python, as ours may lie in root's home."""
    with tempfile.TemporaryDirectory(dir="/var/tmp") as folder:
        top, python, become = Path(folder), sys.executable, []
        if os.getuid() == 0:
            python = top / "env/bin/python"
            subprocess.run(
                ["/usr/bin/python3", "-m", "venv", "--without-pip", top / "env"], check=True
            )
            (site_packages,) = top.glob("env/lib/*/site-packages")
            shutil.copytree(REPOSITORY / "src/cellwright", site_packages / "cellwright")
            if site_packages.parent.name == Path(psutil.__file__).parents[2].name:
                (site_packages / "ours.pth").write_text(str(Path(psutil.__file__).parents[1]))
            else:
                install = [sys.executable, "-m", "uv", "pip", "install", "--python", python]
                subprocess.run([*install, REPOSITORY, "ipykernel"], check=True)
            os.chown(top, 54321, 54321)
            become = ["setpriv", "--reuid=54321", "--regid=54321", "--clear-groups"]
        (top / "secret").write_text("readable")
        (top / "project").mkdir()
        (top / "project").chmod(0o777)
        source = (
            "import tempfile\nopen('/tmp/any', 'w').close()\n"
            "open(tempfile.gettempdir() + '/kept', 'w').close()\n"
            "open('notes.txt', 'w').close()"
        )
        (top / "project/job.ipynb").write_text(notebook_json([code_cell(source, "a")]))
        (top / "project/job.ipynb").chmod(0o666)
        (top / "project/notes.txt").write_text("the person's")
        (top / "project/notes.txt").chmod(0o666)
        (top / "free.yaml").write_text("sandbox: none")
        flags = ["--home", top / "home", "--root", top / "project", "--python", python]

        def cellwright(*arguments):
            command = [*become, python, "-m", "cellwright", *flags, *arguments]
            env = {**own_site.env, "HOME": folder, "XDG_CONFIG_HOME": folder}
            return subprocess.run(
                command, cwd=top / "project", env=env, capture_output=True, text=True
            )

        try:
            confined = cellwright("run", "job.ipynb")
            assert confined.returncode == 0, confined.stderr
            assert list(top.glob("home/workspaces/*/tmp/kept"))
            assert (top / "project/notes.txt").read_text() == ""
            assert cellwright("undo").returncode == 0
            assert (top / "project/notes.txt").read_text() == "the person's"
            (top / "project/job.ipynb").write_text(
                notebook_json([code_cell(f"open({str(top / 'secret')!r})", "a")])
            )
            assert cellwright("run", "job.ipynb").returncode == 1
            assert cellwright("run", "job.ipynb", "--policy", top / "free.yaml").returncode == 0
        finally:
            cellwright("shutdown")


@pytest.mark.gpu
@pytest.mark.skipif(not gpu_devices(), reason="there is no NVIDIA GPU")
@pytest.mark.parametrize("kind", ["bubblewrap", "Landlock"])
def test_cuda_starts_in_the_sandbox(site_on, kind):
    agent = site_on(kind).agent()
    start = "__import__('ctypes').CDLL('libcuda.so.1').cuInit(0)"
    assert agent.value(start) == "0"
    agent.ok("run_shell", command=f'{sys.executable} -c "assert {start} == 0"; exit $?')
