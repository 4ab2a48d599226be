"""The faults. Each is called while clients work; one that lasts calls `trial.let_them_work`.

A fault that finds no target waits for one, and in the end fails the campaign.
"""

import ctypes
import os
import signal
import socket
import stat
import subprocess
import time
from contextlib import contextmanager, suppress

import psutil
from support.harness import eventually, is_alive

from .ledger import STUDY

_PIDFD_GETFD, _REMOUNT = 438, 32
# It runs inside a pod. A kernel's command is `python ipykernel_main.py`; its supervisor's ends so.
_KILL_THE_KERNEL = """python3 -c "
import glob, os
for path in glob.glob('/proc/[0-9]*/cmdline'):
    if open(path).read().partition(chr(0))[2].partition(chr(0))[0].endswith('/ipykernel_main.py'):
        os.kill(int(path.split('/')[2]), 9)
        print('killed')
" """


def prepared_by(preparation):
    """That runs before the clients start, and the fault is given what it returns."""

    def mark(fault):
        fault.preparation = preparation
        return fault

    return mark


def kill_a_relay(trial):
    connection = trial.random.choice(trial.clients).connection
    eventually(lambda: connection.relay).process.kill()


def kill_a_kernel(trial):
    """On Colab, the local spare is not the one to kill."""
    is_remote = bool(trial.site.fleet)
    _kill_one(
        trial, (lambda words: "colab_kernel_launcher" in words) if is_remote else _is_a_kernel
    )


def _is_a_kernel(words):
    return words[1].endswith("/ipykernel_main.py")


def kill_a_kernel_of(trial, folder):
    """One whose sandbox is given that folder."""

    def targets():
        commands = _commands()
        watchers = [each for each, words in commands.items() if is_a_watcher(words)]
        below = (_descendants(each) for each in watchers if folder in " ".join(commands[each]))
        return [
            one for ones in below for one in ones if one in commands and _is_a_kernel(commands[one])
        ]

    _pick_one(trial, targets, _kill)


def _descendants(process):
    with suppress(psutil.NoSuchProcess):
        return process.children(recursive=True)
    return []


def kill_a_supervisor(trial):
    _kill_one(trial, lambda words: "bwrap" not in words[0] and words[4].endswith("/entry.py"))


def kill_a_watcher(trial):
    _kill_one(trial, is_a_watcher)


def is_a_watcher(words):
    return any(word.endswith("/watcher_main.py") for word in words[:8])


def _commands():
    """Only the campaign's own processes are to be seen in its namespace."""
    found = {each: each.info["cmdline"] or [] for each in psutil.process_iter(["cmdline"])}
    return {each: words for each, words in found.items() if len(words) > 4}


def _kill(process):
    with suppress(psutil.NoSuchProcess):
        process.kill()
        return True
    return False


def _kill_one(trial, is_target):
    """Not the study's, in which no client works."""
    kernels = [each["kernel"] for each in trial.site.open_manifests() if each["name"] == STUDY]
    spared = [os.path.dirname(kernel["connection"]["ip"]) for kernel in kernels if kernel]

    def targets():
        found = ((each, " ".join(words)) for each, words in _commands().items() if is_target(words))
        return [each for each, text in found if not any(folder in text for folder in spared)]

    _pick_one(trial, targets, _kill)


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


def _resize(disk, size):
    """It fails if more than that is in use."""
    return not ctypes.CDLL(None).mount(None, bytes(disk), None, _REMOUNT, b"size=%d" % size)


@contextmanager
def full(trial, disk, spare=0):
    """The disk shrinks, which takes no time. A few pages may be left, so that failures differ."""
    spare += trial.random.choice([0, 0, 1, 4, 16, 40]) * 4096
    usual = psutil.disk_usage(disk).total
    eventually(lambda: _resize(disk, max(1, psutil.disk_usage(disk).used + spare)))
    yield
    assert _resize(disk, usual)


def empty_sqlites_log(trial):
    """Or on a full disk it would go on for megabytes, in the room that the log already has."""
    with trial.site.store() as store:
        store.execute("PRAGMA wal_checkpoint(TRUNCATE)")


@prepared_by(empty_sqlites_log)
def fill_the_homes_disk(trial, _):
    with full(trial, trial.site.home):
        trial.let_them_work()


@prepared_by(empty_sqlites_log)
def fill_it_and_kill_the_daemon(trial, _):
    with full(trial, trial.site.home):
        time.sleep(trial.random.random() / 5)
        kill_the_daemon(trial)
        trial.let_them_work()


def fill_the_projects_disk(trial):
    with full(trial, trial.site.root):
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
