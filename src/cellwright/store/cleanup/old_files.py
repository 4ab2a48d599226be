"""Removes old plots and cuts logs. Runs in a worker thread."""

import os
from contextlib import suppress
from pathlib import Path

from cellwright import limits


def remove_old_plots(folder: Path) -> None:
    """They are copies of outputs, which the next reply that shows one writes again."""
    with suppress(FileNotFoundError):
        plots = [(path.lstat(), path) for path in folder.iterdir()]
        room = limits.PLOT_BYTES
        for age, (status, path) in enumerate(sorted(plots, key=lambda one: -one[0].st_mtime_ns)):
            room -= status.st_size
            if age >= limits.KEPT_PLOTS or (room < 0 and age >= limits.REPLY_IMAGES):
                path.unlink()


def cut_log(path: Path) -> None:
    """Moves the end of a long log to NAME.1, and empties it in place, as its writer has it open."""
    with suppress(FileNotFoundError):
        if path.stat().st_size > limits.LOG_BYTES:
            with path.open("r+b") as log:
                log.seek(-limits.LOG_BYTES, os.SEEK_END)
                end = log.read(limits.LOG_BYTES)
                log.truncate(0)
            path.with_name(f"{path.name}.1").write_bytes(end)


def times_of_writing(workspace_folder: Path) -> list[float]:
    """Of the files that only their time ties to the run that made them, in order."""
    times = []
    for top in "files", "home":
        for parent, _, names in os.walk(workspace_folder / top):
            for name in names:
                with suppress(OSError):
                    times.append(os.lstat(os.path.join(parent, name)).st_mtime)
    return sorted(times)
