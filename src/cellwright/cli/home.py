"""The commands shutdown, backup, restore and recover, which work on a damaged home too."""

import fcntl
import os
import signal
from argparse import Namespace
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from cellwright.cli.daemon_client import answer, ask
from cellwright.daemon.link import dial, start_lock
from cellwright.errors import Refusal
from cellwright.runtimes.support.sockets import end_orphans
from cellwright.settings import Settings, resolve
from cellwright.store.recovery.backup import back_up, put_back, unpack
from cellwright.store.recovery.check import find_damage
from cellwright.store.recovery.rebuild import lacks_anything
from cellwright.store.recovery.replacing import STORE, staging
from cellwright.store.recovery.salvage import salvage
from cellwright.text import count, size, some


def shutdown(options: Namespace, values: dict[str, str]) -> None:
    print(_shut_down(resolve(values)))


def _shut_down(settings: Settings) -> str:
    home = settings.home
    # With no daemon, one is still started if there is a store: kernels may be waiting for it.
    if not ((home / STORE).exists() or _is_running(home)):
        return "Nothing is running."
    try:
        closed = answer(ask(settings, "shutdown"))
    except Refusal as refusal:
        if _is_running(home) and not find_damage(home / STORE, home):
            raise
        with _without_a_daemon(home):
            end_orphans(home, known=[])
        return (
            "Stopped the daemon and the local kernels. Workspaces could not be closed, so a remote "
            f"machine may still be running. {refusal.message}"
        )
    return f"Closed {some(closed) if closed else 'no workspaces'}, and stopped the daemon."


def _is_running(home: Path) -> bool:
    if connection := dial(home) if home.exists() else None:
        connection.close()
    return bool(connection)


@contextmanager
def _without_a_daemon(home: Path) -> Iterator[None]:
    """Kills any daemon, which loses nothing that was acknowledged, and lets no other start."""
    with start_lock(home), (home / "daemon.lock").open("a+") as lock:
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            lock.seek(0)
            with suppress(ProcessLookupError):
                os.kill(int(lock.read()), signal.SIGKILL)
            fcntl.flock(lock, fcntl.LOCK_EX)
        yield


def backup(options: Namespace, values: dict[str, str]) -> None:
    target = Path(options.file).resolve()
    files = back_up(resolve(values).home, target)
    print(f"Wrote {target}: {count(files, 'file')}, {size(target.stat().st_size)}.")
    print("It holds your secrets and sign-ins, and none of your projects' own files.")


def restore(options: Namespace, values: dict[str, str]) -> None:
    settings, source = resolve(values), Path(options.file).resolve()
    if not source.is_file():
        raise Refusal("not_found", f"There is no file {options.file}. Name a backup.")
    home = settings.home
    home.mkdir(mode=0o700, parents=True, exist_ok=True)
    with staging(home) as staged:
        unpack(source, staged)
        _shut_down(settings)
        with _without_a_daemon(home):
            aside = put_back(staged, home)
    print(f"Restored {source}. What it replaced is in {aside}; remove that once all is well.")


def recover(options: Namespace, values: dict[str, str]) -> None:
    home = resolve(values).home
    damage = find_damage(home / STORE, home)
    if not (damage or lacks_anything(home)):
        print("The store is whole, so nothing was changed.")
        return
    with _without_a_daemon(home):
        saved = salvage(home)
    cause = f"was damaged: {damage}" if damage else "lacked some of what the home holds"
    print(f"The store {cause}. A new one has {count(saved.workspaces, 'workspace')}.")
    if saved.rebuilt.artifacts:
        print(f"Brought back {count(saved.rebuilt.artifacts, 'version')} of artifacts.")
    if names := saved.rebuilt.workspaces.values():
        listed = [now if now == then else f"{now} (once {then})" for now, then in names]
        print(f"Brought back, closed and local: {some(listed)}.")
    if saved.tables_with_losses:
        print(f"Some rows are lost from: {some(sorted(saved.tables_with_losses))}.")
    if saved.reread:
        print(f"The notebooks of {some(saved.reread)} are read from their .ipynb files again.")
    print(f"The earlier store is in {saved.aside}.")
