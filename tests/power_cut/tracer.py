"""Follows a process tree with ptrace, which reaches SQLite and the watcher alike."""

import os
import signal
import sys
import threading
from contextlib import suppress
from pathlib import Path

from power_cut import traced

_CONTINUE, _SET_OPTIONS, _AT_FILTER = 7, 0x4200, 7
# Follow fork, vfork, clone and exec, stop at the filter, and end the tree if we end.
_OPTIONS = 0x2 | 0x4 | 0x8 | 0x10 | 0x80 | 0x100000
# Threads as well as processes, and none that another thread of ours has started.
_ONLY_OURS = 0x40000000 | 0x20000000


class Tracer:
    """Starts a command. Each sync waits for `on_sync(path)`, where None means the whole disk."""

    def __init__(self, command, env, log, on_sync):
        self._on_sync, self._alive, self._failure = on_sync, set(), None
        self._is_killing = False
        self._thread = threading.Thread(target=self._run, args=(command, env, log), daemon=True)
        self._thread.start()

    def _run(self, command, env, log):
        appending = os.O_WRONLY | os.O_CREAT | os.O_APPEND
        output = [(os.POSIX_SPAWN_OPEN, number, str(log), appending, 0o600) for number in (1, 2)]
        arguments = [sys.executable, "-I", traced.__file__, *map(str, command)]
        first = os.posix_spawn(sys.executable, arguments, env, file_actions=output, setsid=True)
        try:
            os.waitpid(first, 0)
            assert traced.call(traced.libc.ptrace, _SET_OPTIONS, first, 0, _OPTIONS) == 0
            traced.call(traced.libc.ptrace, _CONTINUE, first, 0, 0)
            with suppress(ChildProcessError):
                while True:
                    self._follow(*os.waitpid(-1, _ONLY_OURS))
        except BaseException as failure:
            self._failure = failure

    def _follow(self, pid, status):
        if not os.WIFSTOPPED(status):
            self._alive.discard(pid)
            return
        self._alive.add(pid)
        if self._is_killing:
            os.kill(pid, signal.SIGKILL)
        elif status >> 16 == _AT_FILTER:
            # It may have been killed meanwhile.
            with suppress(FileNotFoundError, ProcessLookupError, ValueError):
                number, descriptor, *_ = Path(f"/proc/{pid}/syscall").read_text().split()
                path = f"/proc/{pid}/fd/{int(descriptor, 16)}"
                self._on_sync(path if int(number) in traced.OF_ONE_FILE else None)
        is_ours = os.WSTOPSIG(status) in (signal.SIGTRAP, signal.SIGSTOP)
        traced.call(traced.libc.ptrace, _CONTINUE, pid, 0, 0 if is_ours else os.WSTOPSIG(status))

    def kill(self):
        self._is_killing = True
        for pid in list(self._alive):
            with suppress(ProcessLookupError):
                os.kill(pid, signal.SIGKILL)
        self.wait()

    def wait(self):
        self._thread.join(120)
        if self._failure:
            raise self._failure
        assert not self._thread.is_alive()
