"""The faults. Each is called while clients work; one that lasts calls `scene.let_them_work`.

A fault that finds nothing to strike waits for it, and in the end fails the campaign.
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
# It runs inside a pod. A kernel's command is `python ipykernel_main.py`; its keeper's ends so.
_KILL_THE_KERNEL = """python3 -c "
import glob, os
for path in glob.glob('/proc/[0-9]*/cmdline'):
    if open(path).read().partition(chr(0))[2].partition(chr(0))[0].endswith('/ipykernel_main.py'):
        os.kill(int(path.split('/')[2]), 9)
        print('killed')
" """


def kill_a_relay(scene):
    line = scene.random.choice(scene.clients).line
    eventually(lambda: line.relay).process.kill()


def kill_a_kernel(scene):
    _kill_one(
        scene,
        lambda words: words[1].endswith("/ipykernel_main.py") or "ipykernel_launcher" in words,
    )


def kill_a_keeper(scene):
    _kill_one(scene, lambda words: "bwrap" not in words[0] and words[4].endswith("/entry.py"))


def kill_a_watcher(scene):
    _kill_one(scene, _is_a_watcher)


def _is_a_watcher(words):
    return any(word.endswith("/watcher_main.py") for word in words[:8])


def _overwrite_a_large_original(scene, name):
    """In a workspace that stays open. Gives the answer."""
    book = next(book for book in scene.books if not book.is_retired)
    book.originals[name] = scene.random.randbytes(_LARGE_BYTES)
    scene.stage.write(name, book.originals[name])
    return scene.inspector.call("run_shell", workspace=book.name, command=f"echo new > {name}")


def crash_while_a_version_is_kept(scene):
    """The watcher, and half of the time the daemon too, with a part of the copy written."""
    scene.await_clients()
    kills_the_daemon, has_struck = scene.random.random() < 0.5, False
    with ThreadPoolExecutor(1) as thread:
        for attempt in range(_MOST_ATTEMPTS):
            name = f"original-{scene.number}-{attempt}"
            overwriting = thread.submit(_overwrite_a_large_original, scene, name)
            while not overwriting.done():
                has_struck |= _kill_a_copying_watcher(scene)
                if has_struck and kills_the_daemon:
                    kill_the_daemon(scene)
                    break
            overwriting.result()
            if has_struck:
                return
            scene.require_old_bytes()
    raise AssertionError("No copy was caught half way")


def _kill_a_copying_watcher(scene):
    """Each watcher moves in short steps, and stands still while its copies are looked for."""
    for child in scene.stage.daemon().children():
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


def leave_no_room_for_a_version(scene):
    scene.await_clients()
    with _full(scene, scene.stage.home, spare=_LARGE_BYTES // 2):
        answer = _overwrite_a_large_original(scene, f"original-{scene.number}")
    assert "could not be kept for undo" in answer.text, answer


def _kill_one(scene, is_target):
    """Only the campaign's own processes are to be seen in its namespace."""

    def kill(target):
        with suppress(psutil.NoSuchProcess):
            target.kill()
            return True
        return False

    def targets():
        commands = {each: each.info["cmdline"] or [] for each in psutil.process_iter(["cmdline"])}
        return [each for each, words in commands.items() if len(words) > 4 and is_target(words)]

    _strike_one(scene, targets, kill)


def _strike_one(scene, targets, strike):
    """One draw, however many there are to choose from, so that the seed decides the later ones."""
    place = scene.random.random()
    eventually(lambda: (found := targets()) and strike(found[int(place * len(found))]) is not False)


def kill_the_daemon(scene, sign=signal.SIGKILL):
    daemon = eventually(scene.stage.daemon)
    daemon.send_signal(sign)
    eventually(lambda: not is_alive(daemon.pid))


def terminate_the_daemon(scene):
    kill_the_daemon(scene, signal.SIGTERM)


def drop_the_relays_sockets(scene):
    eventually(lambda: _shut_sockets(scene, lambda end: str(end.getsockname()).endswith("/daemon")))


def _shut_sockets(scene, is_target):
    """Borrows the daemon's descriptors, as a debugger would, and shuts the connections."""
    daemon = scene.stage.daemon()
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
def _full(scene, disk, spare=0):
    """A few pages may be left, so that the first write to fail differs."""
    spare += scene.random.choice([0, 0, 1, 4, 16, 40]) * 4096
    with open(disk / "ballast", "wb") as ballast:
        while (room := psutil.disk_usage(disk).free - spare) > 0:
            with suppress(OSError):
                os.posix_fallocate(ballast.fileno(), os.fstat(ballast.fileno()).st_size, room)
    yield
    (disk / "ballast").unlink()


@contextmanager
def _store_full(scene):
    # Or SQLite would go on for megabytes in the room that its log already has.
    with scene.stage.store() as store:
        store.execute("PRAGMA wal_checkpoint(TRUNCATE)")
    with _full(scene, scene.stage.home):
        yield


def fill_the_homes_disk(scene):
    with _store_full(scene):
        scene.let_them_work()


def fill_it_and_kill_the_daemon(scene):
    with _store_full(scene):
        time.sleep(scene.random.random() / 5)
        kill_the_daemon(scene)
        scene.let_them_work()


def fill_the_projects_disk(scene):
    with _full(scene, scene.stage.root):
        scene.let_them_work()


def take_the_folders_write_mode(scene):
    scene.stage.notebooks.chmod(0o555)
    scene.let_them_work()
    scene.stage.notebooks.chmod(0o755)


def mount_the_project_read_only(scene):
    """The system lets root through modes, but not through this. It waits for open files."""
    remount = ["mount", scene.stage.root, "-o"]
    eventually(lambda: not subprocess.call([*remount, "remount,ro"], stderr=subprocess.DEVNULL))
    scene.let_them_work()
    subprocess.run([*remount, "remount,rw"], check=True)


@contextmanager
def _editor(scene):
    """The daemon stands still meanwhile, as a save of an older copy would rightly undo its work."""
    daemon = scene.stage.daemon()
    daemon.suspend()
    eventually(lambda: daemon.status() == psutil.STATUS_STOPPED)
    paths = [(book, scene.stage.notebooks / f"{book.name}.ipynb") for book in scene.books]
    yield scene.random.choice(paths)
    daemon.resume()


def _edited(scene, book, path):
    """The file's text, with a cell added and the editor's last one changed or deleted."""
    notebook, token = json.loads(path.read_text()), f"outside{scene.number}"
    cells, is_deletion = notebook["cells"], scene.random.random() < 0.5
    for cell in [cell for cell in cells if cell["id"].startswith("outside")][-1:]:
        cell["source"] = f"{token} = 'changed'"
        book.cells[cell["id"]] = [ABSENT if is_deletion else Content(cell["source"])]
        if is_deletion:
            cells.remove(cell)
    cells.insert(int(scene.random.random() * len(cells)), code_cell(f"{token} = 'new'", token))
    book.cells[token] = [Content(f"{token} = 'new'")]
    return json.dumps(notebook)


def edit_the_notebook(scene):
    with _editor(scene) as (book, path):
        path.with_suffix(".new").write_text(_edited(scene, book, path))
        path.with_suffix(".new").replace(path)


def edit_it_and_kill_the_daemon(scene):
    edit_the_notebook(scene)
    time.sleep(scene.random.random() / 20)
    kill_the_daemon(scene)


def leave_the_notebook_half_saved(scene):
    with _editor(scene) as (book, path):
        text = _edited(scene, book, path)
        path.write_text(text[: len(text) // 2])
    scene.let_them_work()
    with path.open("a") as file:
        file.write(text[len(text) // 2 :])


def delete_the_notebook(scene):
    """Of a workspace that stays open. A closed one's is the person's to delete."""
    book = scene.random.choice([book for book in scene.books if not book.is_retired])
    (scene.stage.notebooks / f"{book.name}.ipynb").unlink()


def drop_the_websockets(scene):
    scene.stage.fleet.colab.drop_sockets()


def reclaim_a_vm(scene):
    colab = scene.stage.fleet.colab
    _strike_one(scene, lambda: colab.machines, colab.reclaim)


def fail_a_vms_start_or_release(scene):
    step, after_effect = scene.random.choice(["assign", "unassign"]), scene.random.random() < 0.5
    scene.stage.fleet.colab.fail(step, 503, times=2, after_effect=after_effect)
    scene.let_them_work()
    scene.stage.fleet.colab.mend()


def kill_the_daemon_in_a_vms_start_or_release(scene):
    step, when = (scene.random.choice(of) for of in (["assign", "unassign"], ["before", "after"]))
    gate = scene.stage.fleet.colab.hold(step, when)
    eventually(lambda: gate.reached.is_set() or scene.is_over(), 180)
    kill_the_daemon(scene)
    scene.stage.fleet.colab.mend()


def drop_the_exec_streams(scene):
    eventually(lambda: _shut_sockets(scene, lambda end: end.family != socket.AF_UNIX))


def kill_a_pods_kernel(scene):
    pods = scene.stage.fleet
    _strike_one(scene, pods.names, lambda pod: "killed" in pods.run_in(pod, _KILL_THE_KERNEL))


def delete_a_pod(scene):
    pods, scene.loses_marks = scene.stage.fleet, True
    deletion = ("delete", "pod", "--ignore-not-found")
    _strike_one(scene, pods.names, lambda pod: bool(pods.cluster.inside(*deletion, pod)))


def kill_the_daemon_in_a_pods_start_or_release(scene):
    time.sleep(scene.random.random() * 3)
    kill_the_daemon(scene)


_ANYWHERE = [kill_a_relay, kill_the_daemon, fill_the_homes_disk]
# These need a client to be changing workspaces.
_IN_A_VMS_MOVE = [fail_a_vms_start_or_release, kill_the_daemon_in_a_vms_start_or_release]
IN_A_MOVE = [*_IN_A_VMS_MOVE, kill_the_daemon_in_a_pods_start_or_release]
FAULTS = {
    "local": [
        *_ANYWHERE,
        *(kill_a_kernel, kill_a_keeper, terminate_the_daemon, drop_the_relays_sockets),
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
