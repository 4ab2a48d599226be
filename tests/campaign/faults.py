"""The faults. Each is called while clients work; one that lasts calls `trial.let_them_work`.

A fault that finds no target waits for one, and in the end fails the campaign.
"""

import ctypes
import json
import os
import signal
import socket
import stat
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress

import psutil
from support.harness import code_cell, eventually, is_alive

from .ledger import ABSENT, Content

_PIDFD_GETFD = 438
_LARGE_BYTES, _MOST_ATTEMPTS = 8_000_000, 100
# It runs inside a pod. A kernel's command is `python ipykernel_main.py`; its supervisor's ends so.
_KILL_THE_KERNEL = """python3 -c "
import glob, os
for path in glob.glob('/proc/[0-9]*/cmdline'):
    if open(path).read().partition(chr(0))[2].partition(chr(0))[0].endswith('/ipykernel_main.py'):
        os.kill(int(path.split('/')[2]), 9)
        print('killed')
" """


def kill_a_relay(trial):
    connection = trial.random.choice(trial.clients).connection
    eventually(lambda: connection.relay).process.kill()


def kill_a_kernel(trial):
    _kill_one(
        trial,
        lambda words: words[1].endswith("/ipykernel_main.py") or "ipykernel_launcher" in words,
    )


def kill_a_supervisor(trial):
    _kill_one(trial, lambda words: "bwrap" not in words[0] and words[4].endswith("/entry.py"))


def kill_a_watcher(trial):
    _kill_one(trial, _is_a_watcher)


def _is_a_watcher(words):
    return any(word.endswith("/watcher_main.py") for word in words[:8])


def _overwrite_a_large_original(trial, name):
    """In a workspace that stays open. Gives the answer."""
    workspace = next(workspace for workspace in trial.workspaces if not workspace.is_retired)
    workspace.originals[name] = trial.random.randbytes(_LARGE_BYTES)
    trial.site.write(name, workspace.originals[name])
    return trial.inspector.call("run_shell", workspace=workspace.name, command=f"echo new > {name}")


def crash_while_a_version_is_kept(trial):
    """The watcher, and half of the time the daemon too, with a part of the copy written."""
    trial.await_clients()
    kills_the_daemon, was_injected = trial.random.random() < 0.5, False
    with ThreadPoolExecutor(1) as thread:
        for attempt in range(_MOST_ATTEMPTS):
            name = f"original-{trial.number}-{attempt}"
            overwriting = thread.submit(_overwrite_a_large_original, trial, name)
            while not overwriting.done():
                was_injected |= _kill_a_copying_watcher(trial)
                if was_injected and kills_the_daemon:
                    kill_the_daemon(trial)
                    break
            overwriting.result()
            if was_injected:
                return
            trial.require_old_bytes()
    raise AssertionError("No copy was caught half way")


def _kill_a_copying_watcher(trial):
    """Each watcher moves in short steps, and stands still while its copies are looked for."""
    for child in trial.site.daemon().children():
        with suppress(psutil.NoSuchProcess, FileNotFoundError):
            if _is_a_watcher(words := child.cmdline()) and words[-1].endswith("/command"):
                while is_alive(child.pid):
                    child.suspend()
                    if any(file.path.endswith(".part") for file in child.open_files()):
                        child.kill()
                        return True
                    child.resume()
                    time.sleep(0.0005)
    return False


def leave_no_room_for_a_version(trial):
    trial.await_clients()
    with _full(trial, trial.site.home, spare=_LARGE_BYTES // 2):
        answer = _overwrite_a_large_original(trial, f"original-{trial.number}")
    assert "could not be kept for undo" in answer.text, answer


def _kill_one(trial, is_target):
    """Only the campaign's own processes are to be seen in its namespace."""

    def kill(target):
        with suppress(psutil.NoSuchProcess):
            target.kill()
            return True
        return False

    def targets():
        commands = {each: each.info["cmdline"] or [] for each in psutil.process_iter(["cmdline"])}
        return [each for each, words in commands.items() if len(words) > 4 and is_target(words)]

    _pick_one(trial, targets, kill)


def _pick_one(trial, targets, inject):
    """One draw, however many there are to choose from, so that the seed decides the later ones."""
    place = trial.random.random()
    eventually(lambda: (found := targets()) and inject(found[int(place * len(found))]) is not False)


def kill_the_daemon(trial, sign=signal.SIGKILL):
    daemon = eventually(trial.site.daemon)
    daemon.send_signal(sign)
    eventually(lambda: not is_alive(daemon.pid))


def terminate_the_daemon(trial):
    kill_the_daemon(trial, signal.SIGTERM)


def drop_the_relays_sockets(trial):
    eventually(lambda: _shut_sockets(trial, lambda end: str(end.getsockname()).endswith("/daemon")))


def _shut_sockets(trial, is_target):
    """Borrows the daemon's descriptors, as a debugger would, and shuts the connections."""
    daemon = trial.site.daemon()
    handle, shut = os.pidfd_open(daemon.pid), 0
    for number in os.listdir(f"/proc/{daemon.pid}/fd"):
        if (borrowed := ctypes.CDLL(None).syscall(_PIDFD_GETFD, handle, int(number), 0)) < 0:
            continue
        if not stat.S_ISSOCK(os.fstat(borrowed).st_mode):
            os.close(borrowed)
            continue
        with socket.socket(fileno=borrowed) as connection, suppress(OSError):
            # This raises for a listener, which is to stay.
            connection.getpeername()
            if is_target(connection):
                connection.shutdown(socket.SHUT_RDWR)
                shut += 1
    os.close(handle)
    return shut


@contextmanager
def _full(trial, disk, spare=0):
    """A few pages may be left, so that the first write to fail differs."""
    spare += trial.random.choice([0, 0, 1, 4, 16, 40]) * 4096
    with open(disk / "ballast", "wb") as ballast:
        while (room := psutil.disk_usage(disk).free - spare) > 0:
            with suppress(OSError):
                os.posix_fallocate(ballast.fileno(), os.fstat(ballast.fileno()).st_size, room)
    yield
    (disk / "ballast").unlink()


@contextmanager
def _store_full(trial):
    # Or SQLite would go on for megabytes in the room that its log already has.
    with trial.site.store() as store:
        store.execute("PRAGMA wal_checkpoint(TRUNCATE)")
    with _full(trial, trial.site.home):
        yield


def fill_the_homes_disk(trial):
    with _store_full(trial):
        trial.let_them_work()


def fill_it_and_kill_the_daemon(trial):
    with _store_full(trial):
        time.sleep(trial.random.random() / 5)
        kill_the_daemon(trial)
        trial.let_them_work()


def fill_the_projects_disk(trial):
    with _full(trial, trial.site.root):
        trial.let_them_work()


def take_the_folders_write_mode(trial):
    trial.site.notebooks.chmod(0o555)
    trial.let_them_work()
    trial.site.notebooks.chmod(0o755)


def mount_the_project_read_only(trial):
    """The system lets root through modes, but not through this. It waits for open files."""
    remount = ["mount", trial.site.root, "-o"]
    eventually(lambda: not subprocess.call([*remount, "remount,ro"], stderr=subprocess.DEVNULL))
    trial.let_them_work()
    subprocess.run([*remount, "remount,rw"], check=True)


@contextmanager
def _editor(trial):
    """The daemon stands still meanwhile, as a save of an older copy would rightly undo its work."""
    daemon = trial.site.daemon()
    daemon.suspend()
    eventually(lambda: daemon.status() == psutil.STATUS_STOPPED)
    paths = [
        (workspace, trial.site.notebooks / f"{workspace.name}.ipynb")
        for workspace in trial.workspaces
    ]
    yield trial.random.choice(paths)
    daemon.resume()


def _edited(trial, workspace, path):
    """The file's text, with a cell added and the editor's last one changed or deleted."""
    notebook, token = json.loads(path.read_text()), f"outside{trial.number}"
    cells, is_deletion = notebook["cells"], trial.random.random() < 0.5
    for cell in [cell for cell in cells if cell["id"].startswith("outside")][-1:]:
        cell["source"] = f"{token} = 'changed'"
        workspace.cells[cell["id"]] = [ABSENT if is_deletion else Content(cell["source"])]
        if is_deletion:
            cells.remove(cell)
    cells.insert(int(trial.random.random() * len(cells)), code_cell(f"{token} = 'new'", token))
    workspace.cells[token] = [Content(f"{token} = 'new'")]
    return json.dumps(notebook)


def edit_the_notebook(trial):
    with _editor(trial) as (workspace, path):
        path.with_suffix(".new").write_text(_edited(trial, workspace, path))
        path.with_suffix(".new").replace(path)


def edit_it_and_kill_the_daemon(trial):
    edit_the_notebook(trial)
    time.sleep(trial.random.random() / 20)
    kill_the_daemon(trial)


def leave_the_notebook_half_saved(trial):
    with _editor(trial) as (workspace, path):
        text = _edited(trial, workspace, path)
        path.write_text(text[: len(text) // 2])
    trial.let_them_work()
    with path.open("a") as file:
        file.write(text[len(text) // 2 :])


def delete_the_notebook(trial):
    """Of a workspace that stays open. A closed one's is the person's to delete."""
    workspace = trial.random.choice(
        [workspace for workspace in trial.workspaces if not workspace.is_retired]
    )
    (trial.site.notebooks / f"{workspace.name}.ipynb").unlink()


def drop_the_websockets(trial):
    trial.site.fleet.colab.drop_sockets()


def reclaim_a_vm(trial):
    colab = trial.site.fleet.colab
    _pick_one(trial, lambda: colab.machines, colab.reclaim)


def fail_a_vms_start_or_release(trial):
    step, after_effect = trial.random.choice(["assign", "unassign"]), trial.random.random() < 0.5
    trial.site.fleet.colab.fail(step, 503, times=2, after_effect=after_effect)
    trial.let_them_work()
    trial.site.fleet.colab.clear_faults()


def kill_the_daemon_in_a_vms_start_or_release(trial):
    step, when = (trial.random.choice(of) for of in (["assign", "unassign"], ["before", "after"]))
    held = trial.site.fleet.colab.hold(step, when)
    eventually(lambda: held.reached.is_set() or trial.is_over(), 180)
    kill_the_daemon(trial)
    trial.site.fleet.colab.clear_faults()


def drop_the_exec_streams(trial):
    eventually(lambda: _shut_sockets(trial, lambda end: end.family != socket.AF_UNIX))


def kill_a_pods_kernel(trial):
    pods = trial.site.fleet
    _pick_one(trial, pods.names, lambda pod: "killed" in pods.run_in(pod, _KILL_THE_KERNEL))


def delete_a_pod(trial):
    pods, trial.loses_marks = trial.site.fleet, True
    deletion = ("delete", "pod", "--ignore-not-found")
    _pick_one(trial, pods.names, lambda pod: bool(pods.cluster.inside(*deletion, pod)))


def kill_the_daemon_in_a_pods_start_or_release(trial):
    time.sleep(trial.random.random() * 3)
    kill_the_daemon(trial)


_ANYWHERE = [kill_a_relay, kill_the_daemon, fill_the_homes_disk]
# These need a client to be changing workspaces.
_IN_A_VMS_MOVE = [fail_a_vms_start_or_release, kill_the_daemon_in_a_vms_start_or_release]
IN_A_MOVE = [*_IN_A_VMS_MOVE, kill_the_daemon_in_a_pods_start_or_release]
FAULTS = {
    "local": [
        *_ANYWHERE,
        *(kill_a_kernel, kill_a_supervisor, terminate_the_daemon, drop_the_relays_sockets),
        *(kill_a_watcher, crash_while_a_version_is_kept, leave_no_room_for_a_version),
        *(fill_it_and_kill_the_daemon, fill_the_projects_disk),
        *(take_the_folders_write_mode, mount_the_project_read_only, edit_the_notebook),
        *(edit_it_and_kill_the_daemon, leave_the_notebook_half_saved, delete_the_notebook),
    ],
    "colab": [*_ANYWHERE, kill_a_kernel, drop_the_websockets, reclaim_a_vm, *_IN_A_VMS_MOVE],
    "kubernetes": [
        *_ANYWHERE,
        *(kill_a_pods_kernel, drop_the_exec_streams, delete_a_pod),
        kill_the_daemon_in_a_pods_start_or_release,
    ],
}
