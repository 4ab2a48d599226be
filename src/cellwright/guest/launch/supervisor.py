"""Supervises one process tree for the daemon: python supervisor.py LISTENER_FD GRACE COMMAND...

The daemon's connection to the listener is its lease. Through it the daemon signals the command
and learns how it ended, so neither needs the other's process id, and a new daemon can take over.
With no lease for GRACE seconds, the supervisor ends the tree.

A request is one byte: Interrupt, Kill, Freeze or Thaw. The supervisor itself is never frozen, so a
frozen tree can still be ended. It stays frozen without a daemon, and thaws for the next one.
After Depend, a lost lease ends the tree at once, until Wait gives it its grace back.

With a socket's number in CELLWRIGHT_WATCHER, the command runs under that watcher, and ends with it.
With CELLWRIGHT_WATCH_SOCKETS, the watcher also makes the command's Unix sockets.
The watcher sends SIGUSR1 if the tree has put too much in a shared /dev/shm.
"""

from __future__ import annotations

import contextlib
import os
import select
import signal
import socket
import sys
import time
from collections.abc import Callable

from cellwright.guest.constants import FILLED_SHARED_MEMORY, WATCHER_DIED

_SET_PARENT_DEATH_SIGNAL = 1
_SET_DUMPABLE = 4
_SET_CHILD_SUBREAPER = 36
_MOST_CHILDREN = 4096
# A frozen tree is stopped again this often, as a process can arrange its own SIGCONT by timer.
_REFREEZE_SECONDS = 0.5
# Further listeners, each with what answers one of its callers.
Services = dict[socket.socket, Callable[[], None]]


def _prctl(option: int, value: int) -> None:
    if sys.platform == "linux":
        import ctypes

        ctypes.CDLL(None).prctl(option, value, 0, 0, 0)


def _spawn(command: list[str], watcher: socket.socket | None) -> int:
    child = os.fork()
    if child:
        return child
    try:
        # As a group's leader, a kernel passes interrupts on to its own subprocesses.
        os.setsid()
        _prctl(_SET_PARENT_DEATH_SIGNAL, signal.SIGKILL)
        for number in (signal.SIGINT, signal.SIGPIPE):
            signal.signal(number, signal.SIG_DFL)
        if watcher:
            from cellwright.guest.watcher import syscalls

            syscalls.hand_over(watcher, bool(os.environ.pop("CELLWRIGHT_WATCH_SOCKETS", "")))
        os.execvp(command[0], command)
    except OSError as error:
        print(f"{command[0]}: {error.strerror}", file=sys.stderr, flush=True)
    os._exit(127)


def _families() -> dict[int, list[int]]:
    """The children of each process, or at least of this one and its descendants."""
    families: dict[int, list[int]] = {}
    if sys.platform == "darwin":
        import ctypes

        for parent in (parents := [os.getpid()]):
            children = (ctypes.c_int * _MOST_CHILDREN)()
            ctypes.CDLL(None).proc_listchildpids(parent, children, ctypes.sizeof(children))
            families[parent] = list(filter(None, children))
            parents += families[parent]
    for name in filter(str.isdigit, os.listdir("/proc") if sys.platform == "linux" else ()):
        with contextlib.suppress(OSError, IndexError), open(f"/proc/{name}/stat", "rb") as status:
            parent = int(status.read().rpartition(b")")[2].split()[1])
            families.setdefault(parent, []).append(int(name))
    return families


def _descendants() -> set[int]:
    families, found = _families(), [os.getpid()]
    for parent in found:
        found.extend(families.pop(parent, ()))
    return set(found[1:])


def _signal_tree(child: int, number: int) -> None:
    with contextlib.suppress(OSError):
        os.killpg(child, number)
    reached: set[int] = set()
    # Again, for whatever was forked meanwhile. Only a stop makes the forking end.
    while fresh := _descendants() - reached:
        for pid in fresh:
            with contextlib.suppress(OSError):
                os.kill(pid, number)
        if number != signal.SIGSTOP:
            return
        reached |= fresh


def _end_tree(child: int) -> None:
    # macOS has no subreaper, so a process can be found only while its parent lives.
    for pid in _descendants() if sys.platform == "darwin" else ():
        with contextlib.suppress(OSError):
            os.kill(pid, signal.SIGKILL)
    with contextlib.suppress(OSError):
        os.killpg(child, signal.SIGKILL)
    # Each death hands its children to us, the subreaper, whatever session they moved to.
    while orphans := _families().get(os.getpid()):
        for orphan in orphans:
            with contextlib.suppress(OSError):
                os.kill(orphan, signal.SIGKILL)
                os.waitpid(orphan, 0)


def _reap(child: int) -> int | None:
    with contextlib.suppress(ChildProcessError):
        while (ended := os.waitpid(-1, os.WNOHANG))[0]:
            if ended[0] == child:
                return os.waitstatus_to_exitcode(ended[1])
    return None


def _supervise(
    listener: socket.socket,
    wakeups: socket.socket,
    watcher: socket.socket | None,
    grace: float,
    child: int,
    services: Services,
) -> tuple[socket.socket | None, int]:
    lease: socket.socket | None = None
    deadline, frozen, depends = time.monotonic() + grace, False, False
    while (code := _reap(child)) is None:
        timeout = None if lease else max(0, deadline - time.monotonic())
        if frozen:
            _signal_tree(child, signal.SIGSTOP)
            timeout = _REFREEZE_SECONDS
        awaited = [wakeups, lease or listener, watcher or wakeups, *services]
        ready = select.select(awaited, [], [], timeout)[0]
        for asked in services.keys() & ready:
            services[asked]()
        if watcher in ready:
            return lease, WATCHER_DIED
        is_abandoned = not lease and listener not in ready and time.monotonic() >= deadline
        signals = wakeups.recv(4096) if wakeups in ready else b""
        if signal.SIGUSR1 in signals:
            return lease, FILLED_SHARED_MEMORY
        if is_abandoned or signal.SIGTERM in signals:
            return lease, -signal.SIGKILL
        request = None
        if listener in ready:
            lease, request = listener.accept()[0], b"T"
        elif lease and lease in ready:
            request = b""
            with contextlib.suppress(OSError):
                request = lease.recv(1)
        if request == b"K" or (request == b"" and depends):
            return lease, -signal.SIGKILL
        if request == b"I":
            with contextlib.suppress(OSError):
                os.killpg(child, signal.SIGINT)
        elif request in (b"F", b"T"):
            if frozen and request == b"T":
                _signal_tree(child, signal.SIGCONT)
            frozen = request == b"F"
        elif request in (b"D", b"W"):
            depends = request == b"D"
        elif request == b"":
            lease, deadline = None, time.monotonic() + grace
    if lease is None and select.select([listener], [], [], 0)[0]:
        lease = listener.accept()[0]
    return lease, code


def main(services: Services) -> None:
    listener = socket.socket(fileno=int(sys.argv[1]))
    listener.set_inheritable(False)
    _prctl(_SET_CHILD_SUBREAPER, 1)
    # Otherwise the command could trace this process, and take the lease.
    _prctl(_SET_DUMPABLE, 0)
    wakeups, waker = socket.socketpair()
    waker.setblocking(False)
    signal.set_wakeup_fd(waker.fileno())
    for number in (signal.SIGCHLD, signal.SIGTERM, signal.SIGUSR1):
        signal.signal(number, lambda *_: None)
    watcher = None
    if descriptor := int(os.environ.pop("CELLWRIGHT_WATCHER", 0)):
        watcher = socket.socket(fileno=descriptor)
        watcher.set_inheritable(False)
    child = _spawn(sys.argv[3:], watcher)
    try:
        lease, code = _supervise(listener, wakeups, watcher, float(sys.argv[2]), child, services)
    finally:
        _end_tree(child)
    if lease:
        with contextlib.suppress(OSError):
            lease.sendall(b"%d\n" % code)


if __name__ == "__main__":
    main({})
