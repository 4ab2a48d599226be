"""The kernel that is started before a workspace asks for it."""

import subprocess
import sys
import sysconfig
import time
from pathlib import Path

import psutil
import pytest
from harness import eventually, is_alive, processes_in
from test_network import approve_what_is_named, serve, with_clients  # noqa: F401


@pytest.fixture
def eager(own_site):
    del own_site.env["CELLWRIGHT_SPARE_KERNEL"]
    return own_site


def spare_of(site, but=()):
    """Its folder, and the ids of its processes, once its kernel is there."""

    def look():
        for folder in set(site.home.glob("workspaces/*/files")) - set(but):
            pids = set(processes_in(folder).values())
            commands = (Path(f"/proc/{pid}/cmdline").read_text().split("\0") for pid in pids)
            if any(command[1].endswith("launch.py") for command in commands if command[1:]):
                return folder, pids
        return None

    return eventually(look)


def time_used(pids):
    time.sleep(0.5)
    processes = list(map(psutil.Process, pids))
    is_busy = any(process.status() != psutil.STATUS_SLEEPING for process in processes)
    return object() if is_busy else [process.cpu_times() for process in processes]


def test_a_new_workspace_gets_the_spare_for_good_and_an_unused_one_ends(eager, serve):  # noqa: F811
    first, server = eager.agent(), serve()
    folder, pids = spare_of(eager)
    with_clients(first).run("secret = 7; open('mine', 'w').close()")
    assert first.folder() == folder
    assert first.host_pid() in pids
    blocked = first.run(f"get('{server.url}')")
    approve_what_is_named(eager, blocked)
    assert first.value(f"get('{server.url}')") == "served"

    next_folder, next_pids = spare_of(eager, but=[folder])
    second = eager.agent()
    seen = f"'secret' in dir(), os.listdir(), os.path.exists('{folder}/mine')"
    second.run("import os")
    assert second.value(seen) == "False [] False"
    assert second.host_pid() in next_pids

    unused_folder, unused_pids = spare_of(eager, but=[folder, next_folder])
    eager.kill_daemon()
    eventually(lambda: not any(map(is_alive, unused_pids)))
    assert first.value("secret, os.listdir()") == "7 ['mine']"
    assert not unused_folder.exists()

    last_folder, last_pids = spare_of(eager, but=[folder, next_folder])
    eager.command("shutdown")
    eventually(lambda: not any(map(is_alive, last_pids)) and not last_folder.exists())


def test_a_spare_is_passed_over_unless_a_fresh_kernel_would_be_the_same(eager, tmp_path):
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", tmp_path / "env"], check=True)
    (packages,) = tmp_path.glob("env/lib/*/site-packages")
    (packages / "ours.pth").write_text(sysconfig.get_path("purelib"))
    eager.flags += ["--python", str(tmp_path / "env/bin/python")]

    upgraded = eager.agent()
    folder, pids = spare_of(eager)
    # By the second look at which it has used no time, it is up and has taken stock.
    times = [None]
    eventually(lambda: times.append(time_used(pids)) or times[-1] == times[-2])
    (packages / "late-1.0.dist-info").mkdir()
    (packages / "late.pth").write_text("import builtins; builtins.late = True")
    assert upgraded.value("late") == "True"
    eventually(lambda: not any(map(is_alive, pids)))

    next_folder, pids = spare_of(eager, but=[folder])
    shelled = eager.agent()
    startup = "~/.ipython/profile_default/startup"
    # A question makes a workspace, and starts no kernel.
    shelled.call("ask_human", question="Which?", wait=0)
    shelled.ok("run_shell", command=f"mkdir -p {startup}; echo 'early = 1' > {startup}/a.py")
    assert (shelled.folder(), shelled.value("early")) == (next_folder, "1")

    closed_folder, _ = spare_of(eager, but=[folder, next_folder])
    opened = eager.agent_under("network_profile: FULL_NETWORK")
    assert opened.value("__import__('os').environ.get('CELLWRIGHT_NETWORK')") == "None"
    assert opened.folder() != closed_folder
    eventually(lambda: not closed_folder.exists())
