"""Faults while a source's snapshot is taken or replayed, and while variants run."""

import os
import time
from concurrent.futures import ThreadPoolExecutor

from .faults import empty_sqlites_log, full, kill_a_kernel_of, kill_the_daemon, prepared_by
from .study import BODY_BYTES

_BLOWS = ("daemon", "kernel", "disk")
_VARIANTS = 3
_PATIENCE_SECONDS = 120


def _strike(trial, call):
    """Kills the daemon or the kernel once the snapshot's files are staged, or leaves no room."""
    study, pick = trial.study, trial.random
    blow, delay, room = pick.choice(_BLOWS), pick.random() / 100, pick.randrange(5 * BODY_BYTES)
    manifest = study.manifest
    folder = manifest["folder"] or f"{manifest['name']}-{manifest['id'][:6]}"
    staging = trial.site.home / "workspaces" / folder / "tmp/cellwright-cache"
    assert staging.parent.is_dir()
    if blow == "disk":
        with full(trial, trial.site.home, room):
            trial.was_injected.set()
            return call().result()
    there = _names_in(staging)
    called = call()
    while not (called.done() or _names_in(staging) - there):
        time.sleep(0.001)
    time.sleep(delay)
    if blow == "daemon":
        kill_the_daemon(trial)
    else:
        kill_a_kernel_of(trial, os.path.dirname(manifest["kernel"]["connection"]["ip"]))
    trial.was_injected.set()
    return called.result()


def _names_in(folder):
    return set(os.listdir(folder)) if folder.exists() else set()


def _forget(trial):
    trial.study.forget()
    empty_sqlites_log(trial)


@prepared_by(_forget)
def strike_while_a_snapshot_is_taken(trial, _):
    with ThreadPoolExecutor(1) as thread:
        _strike(trial, lambda: thread.submit(trial.study.fetch))
    trial.await_clients()
    trial.study.replay()


@prepared_by(_forget)
def strike_while_a_snapshot_is_replayed(trial, _):
    with ThreadPoolExecutor(1) as thread:
        _strike(trial, lambda: thread.submit(trial.study.call, "run_cells"))
    trial.await_clients()
    trial.study.replay()


def _hold_a_variant(trial):
    """Those before it may have ended, and those after it have not."""
    study, values = trial.study, [trial.number * 10 + n for n in range(_VARIANTS)]
    study.replay()
    study.server.hold(after=trial.random.randrange(_VARIANTS))
    run = study.start_variants(values)
    assert study.server.is_holding.wait(_PATIENCE_SECONDS), "No variant has asked the server"
    empty_sqlites_log(trial)
    return run, values


@prepared_by(_hold_a_variant)
def strike_while_variants_run(trial, held):
    study, (run, values), pick = trial.study, held, trial.random
    blow, delay, room = pick.choice(_BLOWS), pick.random() / 20, pick.randrange(3 * BODY_BYTES)
    earlier = study.ended_variants(run)
    if blow == "daemon":
        study.server.release()
        time.sleep(delay)
        kill_the_daemon(trial)
        trial.await_clients()
        study.finish_variants(run, values, earlier, restarts=1)
    elif blow == "kernel":
        # A variant that was killed beside others may have lacked memory, so it runs again alone.
        kill_a_kernel_of(trial, "/variants/")
        study.server.release()
        trial.await_clients()
        study.finish_variants(run, values, earlier, restarts=1, may_fail=1)
    else:
        with full(trial, trial.site.home, room):
            study.server.release()
            trial.let_them_work()
            earlier = study.ended_variants(run)
        study.finish_variants(run, values, earlier, restarts=1, may_fail=_VARIANTS)


ALL = [
    strike_while_a_snapshot_is_taken,
    strike_while_a_snapshot_is_replayed,
    strike_while_variants_run,
]
