"""A large artifact in and out, against a plain hashed and synced copy."""

import hashlib
import os
import shutil
import tempfile
import time
from pathlib import Path

from measuring import peak_memory, timed, verdict
from subjects import Cellwright

MEGABYTE = 1_000_000
# Other bytes than the input's, or the registry would have nothing new to store.
REVERSE = """with open('big.bin', 'rb') as source, open('out.bin', 'wb') as target:
    while block := source.read(1_000_000):
        target.write(block[::-1])
"""


def write_large(path, megabytes):
    """Gives the SHA-256 that the cell's output has to have."""
    digest, block = hashlib.sha256(), os.urandom(MEGABYTE)
    with path.open("wb") as file:
        for _ in range(megabytes):
            file.write(block)
            digest.update(block[::-1])
        os.fsync(file.fileno())
    return digest.hexdigest()


def plain_copy(paths, folder, syncs_each=True):
    """Seconds for a hashed copy that is on disk."""
    folder.mkdir()
    start = time.perf_counter()
    for path in paths:
        digest = hashlib.sha256()
        with path.open("rb") as source, (folder / path.name).open("wb") as target:
            while block := source.read(1 << 20):
                digest.update(block)
                target.write(block)
            if syncs_each:
                target.flush()
                os.fsync(target.fileno())
    if not syncs_each:
        os.sync()
    return time.perf_counter() - start


async def measure_artifacts(work, megabytes=5000):
    """It has a home of its own, for a daemon that has done nothing else. It needs 6 times the size
    in free disk."""
    with tempfile.TemporaryDirectory(dir=work.parent) as folder:
        root = Path(folder) / "root"
        root.mkdir()
        expected = write_large(root / "big.bin", megabytes)
        large = plain_copy([root / "big.bin"], root / "copy")
        shutil.rmtree(root / "copy")
        subject = Cellwright(root)
        try:
            async with subject:
                await subject.call("open_workspace", in_place=False)
                inward = await timed(subject.call("import_artifact", source="big.bin"))
                await subject.run(REVERSE)
                outward = await timed(subject.call("export_artifact", path="out.bin", save_to="."))
                peak = peak_memory(subject.daemon_pid)
        finally:
            subject.shut_down()
        with (root / "out.bin").open("rb") as file:
            assert hashlib.file_digest(file, "sha256").hexdigest() == expected

    def row(name, plain, milliseconds):
        seconds = milliseconds / 1000
        return [name, f"{plain:.1f}", f"{seconds:.1f}", f"{seconds / plain:.1f} times", ""]

    size = f"{megabytes / 1000:g} GB"
    return [
        ["Artifacts", "One hashed copy", "Cellwright", "Ratio", "Target"],
        row(f"Import {size}, s", large, inward),
        row(f"Export and save {size}, s", large, outward),
        ["The daemon's peak MB", "", f"{peak:.0f}", "", verdict(peak, 250)],
    ]
