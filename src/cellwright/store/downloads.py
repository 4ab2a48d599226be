"""What has been downloaded so far: unfinished files, and which bytes each URL last gave."""

import asyncio
import hashlib
import json
import time
from contextlib import suppress
from dataclasses import asdict, dataclass
from pathlib import Path
from weakref import WeakValueDictionary

from cellwright.store.contents import Contents


@dataclass
class Progress:
    """How far one download has come."""

    # The ETag or date of the version that is in the partial file, or was last finished.
    validator: str | None = None
    # Set once it is finished, and its bytes are among the registry's contents.
    sha256: str | None = None
    size: int = 0


class DownloadSlot:
    """The files of one download. Hold its lock to use them."""

    def __init__(self, stem: Path) -> None:
        self.lock = asyncio.Lock()
        # The id of the workspace that holds the lock, or last did.
        self.workspace: str | None = None
        self.partial = stem.with_suffix(".part")
        self._record = stem.with_suffix(".json")

    @property
    def progress(self) -> Progress:
        with suppress(OSError, ValueError, TypeError):
            return Progress(**json.loads(self._record.read_text()))
        return Progress()

    @property
    def bytes_done(self) -> int:
        return self.partial.stat().st_size if self.partial.exists() else 0

    @property
    def idle_seconds(self) -> float:
        times = [path.stat().st_mtime for path in (self.partial, self._record) if path.exists()]
        return time.time() - max(times, default=0)

    def save(self, progress: Progress) -> None:
        self._record.write_text(json.dumps(asdict(progress)))

    def clear(self) -> None:
        self._record.unlink(missing_ok=True)
        self.partial.unlink(missing_ok=True)


class DownloadSlots:
    """The folder of downloads. Its names are hashes, as a URL may hold a password."""

    def __init__(self, top: Path) -> None:
        self.top = top
        self._in_use: WeakValueDictionary[str, DownloadSlot] = WeakValueDictionary()

    def slot(self, *key: str | None) -> DownloadSlot:
        self.top.mkdir(mode=0o700, exist_ok=True)
        return self._named(hashlib.sha256(json.dumps(key).encode()).hexdigest())

    def _named(self, name: str) -> DownloadSlot:
        return self._in_use.setdefault(name, DownloadSlot(self.top / name))

    def remove_abandoned(self, contents: Contents, dry_run: bool, idle_seconds: float = 0) -> int:
        """Removes unfinished files, and the records of bytes that are gone. Gives the size."""
        freed = 0
        for slot in map(self._named, {path.stem for path in self.top.glob("*")}):
            sha256 = slot.progress.sha256
            is_in_use = slot.lock.locked() or slot.idle_seconds < idle_seconds
            if not (is_in_use or (sha256 and contents.path(sha256).exists())):
                freed += slot.bytes_done
                if not dry_run:
                    slot.clear()
        return freed
