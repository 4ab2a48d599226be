"""Faults while a file's old version is kept, and while it is put back."""

import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import psutil
from support.harness import is_alive

from .checks import Checks
from .faults import full, is_a_watcher, kill_the_daemon, prepared_by

_LARGE_BYTES, _MOST_ATTEMPTS = 8_000_000, 100
_SMALL_BYTES, _SMALL_FILES = 50_000, 30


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
            # That also clears the originals away.
            trial.require(Checks.old_bytes_are_safe)
    raise AssertionError("No copy was caught half way")


def _kill_a_copying_watcher(trial):
    """Each watcher moves in short steps, and stands still while its copies are looked for."""
    for child in trial.site.daemon().children():
        with suppress(psutil.NoSuchProcess, FileNotFoundError):
            if is_a_watcher(words := child.cmdline()) and words[-1].endswith("/command"):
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
    with full(trial, trial.site.home, spare=_LARGE_BYTES // 2):
        answer = _overwrite_a_large_original(trial, f"original-{trial.number}")
    assert "could not be kept for undo" in answer.text, answer


def _destroy_many_originals(trial):
    workspace, prefix = trial.random.choice(trial.workspaces), f"original-{trial.number}"
    names = [f"{prefix}-{number:02}" for number in range(_SMALL_FILES)]
    for name in names:
        workspace.originals[name] = trial.random.randbytes(_SMALL_BYTES)
        trial.site.write(name, workspace.originals[name])
    command = f"rm {prefix}-?[0-4]; for name in {prefix}-*; do echo new > $name; done"
    answer = trial.inspector.call("run_shell", workspace=workspace.name, command=command)
    assert answer.status == "ok", answer
    return {"workspace": workspace.name, "run": answer.facts["run"]}, trial.site.root / names[0]


@prepared_by(_destroy_many_originals)
def strike_while_files_are_put_back(trial, destroyed):
    """The daemon is killed once the first file is back, or the project has room for only some."""
    (run, first), room = destroyed, trial.random.randrange(_SMALL_BYTES * _SMALL_FILES)
    if trial.random.random() < 0.3:
        with full(trial, trial.site.root, room):
            trial.inspector.call("undo_run", **run)
        return
    daemon = trial.site.daemon()
    with ThreadPoolExecutor(1) as thread:
        undoing = thread.submit(trial.inspector.call, "undo_run", **run)
        while not (first.exists() or undoing.done()):
            time.sleep(0.0002)
        daemon.kill()


ALL = [crash_while_a_version_is_kept, leave_no_room_for_a_version, strike_while_files_are_put_back]
