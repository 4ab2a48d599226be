"""Carries cache entries between the store and a workspace's machine. It never looks into one."""

import asyncio
import hashlib
import json
import logging
import shutil
import uuid
from collections.abc import Iterable, Mapping
from contextlib import ExitStack, aclosing, suppress
from dataclasses import dataclass, replace
from pathlib import Path

from cellwright import limits, yielding_json
from cellwright.core.access.caller import Caller
from cellwright.core.execution.dataflow import WrittenEntry
from cellwright.core.journal import Journal
from cellwright.core.machines.environment_lock import LockState
from cellwright.core.machines.file_sync import SPARE_DISK_BYTES
from cellwright.core.machines.lifecycle import MachineLifecycle
from cellwright.errors import Refusal
from cellwright.folder import Folder
from cellwright.guest.constants import PACKAGE
from cellwright.notebook.cell import Cell, State
from cellwright.notebook.heuristics import installs
from cellwright.notebook.outputs import Output
from cellwright.notebook.trace import ABSENT, ResourceVersion, in_words, is_input
from cellwright.runtimes.api.files import CacheStaging, Files
from cellwright.runtimes.code_bundle import GUEST_VERSION
from cellwright.runtimes.support.files import FolderFiles
from cellwright.store.cache import CacheEntry
from cellwright.text import duration, some

_log = logging.getLogger(__name__)
# A cautious guess, by which an upload is weighed against running the cell.
_UPLOAD_BYTES_A_SECOND = 5 * limits.MB
_COPY_SECONDS = 600


@dataclass(frozen=True)
class CacheOffer:
    """A cache entry that has been put where the kernel can load it."""

    entry: CacheEntry
    outputs: list[Output]
    path: str


class CellCache:
    """Finds a cell's cached result and offers it to the kernel, and stores new ones."""

    def __init__(self, journal: Journal, machine: MachineLifecycle) -> None:
        self._journal = journal
        self._manifest = journal.manifest
        self._entries = journal.store.cache
        self._machine = machine
        self._copies: dict[asyncio.Task[None], str] = {}
        self._environment = "", ""

    def _staging_for(self, caller: Caller, cell: Cell) -> CacheStaging | None:
        machine = self._machine.current
        is_off = not caller.settings.cache_size or self._manifest.one_shot
        if is_off or cell.has_tag("no-cache") or not machine.cache:
            return None
        return machine.cache()

    def _environment_hash(self) -> str:
        """Hashes Python's version and the variables. Packages are among an entry's conditions."""
        # The time zone, the locale and the like change results, and C libraries read them unseen.
        variables = (self._manifest.kernel or {}).get("variables")
        if self._environment[0] != (whole := f"{self._manifest.environment_hash} {variables}"):
            python = (LockState(self._manifest).record() or {}).get("python")
            self._environment = whole, hash_of_environment(python, variables)
        return self._environment[1]

    def _has_packages_of(self, entry: CacheEntry) -> bool:
        """Judges by the environment's record, for when no kernel can be asked."""
        record = LockState(self._manifest).record() or {}
        versions = dict(pin.split("==") for pin in record.get("base", ()))
        versions |= {pin["name"]: pin["version"] for pin in record.get("layer", ())}
        wanted = ((r, str(one)) for r, one in entry.conditions.items() if r.startswith(PACKAGE))
        return all(versions.get(r.removeprefix(PACKAGE)) == one.split()[0] for r, one in wanted)

    def _trust_scope(self, caller: Caller) -> str:
        """Hashes the workspace's rights. Loading an entry runs its code, which must gain none."""
        manifest = self._manifest
        return _digest(
            [
                *(manifest.root, manifest.runtime, manifest.account, manifest.in_place),
                *(manifest.confinement, manifest.data_class, caller.only_workspace),
                caller.policy.model_dump(mode="json"),
            ]
        )

    def candidates(self, caller: Caller, cell: Cell) -> list[CacheEntry]:
        entries = self._entries.for_source(self._manifest.subject, cell.source_hash)
        if not entries or self._staging_for(caller, cell) is None:
            return []
        trust_scope = self._trust_scope(caller)
        return [
            entry
            for entry in entries
            # On a full disk, other versions' entries outlast the daemon's start.
            if entry.guest_version == GUEST_VERSION
            and (entry.workspace == self._manifest.id or entry.trust_scope == trust_scope)
        ]

    def has_result_of(self, caller: Caller, cell: Cell) -> bool:
        """Whether an entry was made from the inputs of the cell's last run."""
        reads = cell.trace.reads if cell.trace else {}
        return any(
            entry.environment == self._environment_hash()
            and not set(unmet_conditions(entry, reads)).intersection(reads)
            for entry in self.candidates(caller, cell)
        )

    def outlook(self, caller: Caller, cells: Iterable[Cell]) -> list[str]:
        """Says which cells a new machine would load from the cache, and which it would run."""
        plans: dict[str, list[str]] = {}
        for cell in (cell for cell in cells if cell.trace):
            entries = self.candidates(caller, cell)
            alike = (entry for entry in entries if entry.environment == self._environment_hash())
            if any(map(self._has_packages_of, alike)):
                plan = "takes {} from the cache"
            elif entries:
                plan = "runs {} again, as the cached result is from another environment"
            else:
                plan = "runs {}, for which nothing is cached"
            plans.setdefault(plan, []).append(cell.id)
        told = "; ".join(plan.format(some(ids)) for plan, ids in sorted(plans.items()))
        return [f"run_cells() brings the variables back: it {told}."] if plans else []

    def choose(
        self, cell: Cell, entries: list[CacheEntry], held: Mapping[str, ResourceVersion]
    ) -> CacheEntry | str:
        """The entry for this state, or else what is worth saying about the miss."""
        alike = [entry for entry in entries if entry.environment == self._environment_hash()]
        if not alike:
            return "Its cached result is from another environment, so it ran again."
        for entry in alike:
            if not unmet_conditions(entry, held):
                return entry
        resource = in_words(min((unmet_conditions(entry, held) for entry in alike), key=len)[0])
        is_recovery = cell.state is State.SAVED and cell.trace and cell.trace.source is None
        return f"It ran again, as {resource} is not what it was cached with." if is_recovery else ""

    async def offer(self, caller: Caller, cell: Cell, entry: CacheEntry) -> CacheOffer | str:
        """Stages the entry where the kernel can read it, or says why the cell has to run."""
        staging = self._staging_for(caller, cell)
        assert staging
        try:
            packed = await asyncio.to_thread(self._entries.outputs_path(entry.id).read_bytes)
            if hashlib.sha256(packed).hexdigest() != entry.outputs_sha256:
                return self.discard(entry, "its cache entry is damaged")
            if not self._entries.values_path(entry.id).exists():
                raise FileNotFoundError
        except OSError:
            return self.discard(entry, "its cache entry is gone")
        try:
            if not await staging.files.find(entry.id):
                if self._is_remote and entry.size / _UPLOAD_BYTES_A_SECOND > entry.seconds:
                    return "It ran again, as that is quicker than uploading its cached result."
                stored = FolderFiles(Folder(self._entries.folder, "the cache"))
                await staging.files.write(entry.id, stored.read(entry.id))
        except Refusal as refusal:
            return f"It ran again, as its cached result could not be brought. {refusal.message}"
        outputs = await asyncio.to_thread(yielding_json.loads, packed)
        return CacheOffer(entry, outputs, f"{staging.path}/{entry.id}")

    @property
    def _is_remote(self) -> bool:
        return self._machine.current.remote is not None

    async def withdraw(self, offer: CacheOffer) -> None:
        if (machine := self._machine.current).cache and not self._is_remote:
            with suppress(Refusal):
                await machine.cache().files.remove(offer.entry.id)

    def note_hit(self, entry: CacheEntry) -> str:
        with suppress(Refusal), self._journal.store.transaction(durable=False):
            self._entries.note_use(entry.id)
        return f"From the cache, with its variables and files; it took {duration(entry.seconds)}."

    def discard(self, entry: CacheEntry, reason: str) -> str:
        with suppress(Refusal), self._journal.store.transaction(durable=False):
            self._entries.remove(entry.id)
        return f"It ran again, as {reason}."

    def write_options(
        self, caller: Caller, cell: Cell, time_limit: float
    ) -> dict[str, object] | None:
        """Where, and within which limits, the kernel may write an entry."""
        if (staging := self._staging_for(caller, cell)) is None or installs(cell.source):
            return None
        # It passes through the workspace's disk.
        disk = caller.policy.budget.max_disk_bytes
        return {
            "path": f"{staging.path}/{uuid.uuid4().hex}",
            "room": min(caller.settings.cache_size, disk // 10 if disk else float("inf")),
            "is_tagged": cell.has_tag("cache"),
            "time_limit": time_limit,
        }

    def keep(
        self,
        caller: Caller,
        cell: Cell,
        path: str,
        kept: WrittenEntry,
        outputs_key: str,
        seconds: float,
    ) -> None:
        """Copies a new entry from the machine to the store, in the background."""
        if (staging := self._staging_for(caller, cell)) is None:
            return
        name, environment = path.rpartition("/")[2], self._environment_hash()
        entry = self.new_entry(caller, cell, name, environment, kept, b"", seconds)
        # At once, as a later cell may update a display.
        outputs = (reading := ExitStack()).enter_context(self._journal.store.output_snapshot())

        def pack() -> tuple[CacheEntry, bytes]:
            with reading:
                weight = sum(row.bytes for row in outputs.rows(outputs_key))
                shown = outputs.each(outputs_key) if weight <= limits.CACHED_OUTPUT_BYTES else None
                packed = yielding_json.dumps(list(shown)).encode() if shown else b""
            digest = hashlib.sha256(packed).hexdigest()
            return replace(entry, outputs_size=len(packed), outputs_sha256=digest), packed

        packing = asyncio.get_running_loop().run_in_executor(None, pack)

        async def copy(is_remote: bool) -> None:
            await self.add(caller, staging.files, *await asyncio.shield(packing))
            if not is_remote:
                with suppress(Refusal):
                    await staging.files.remove(entry.id)

        task = asyncio.create_task(copy(self._is_remote))
        self._copies[task] = cell.source_hash
        task.add_done_callback(self._copies.pop)

    def new_entry(
        self,
        caller: Caller,
        cell: Cell,
        name: str,
        environment: str,
        kept: WrittenEntry,
        outputs: bytes,
        seconds: float,
    ) -> CacheEntry:
        return CacheEntry(
            name,
            self._manifest.subject,
            cell.source_hash,
            self._manifest.id,
            self._trust_scope(caller),
            environment,
            kept.conditions,
            seconds,
            kept.size,
            kept.sha256,
            len(outputs),
            hashlib.sha256(outputs).hexdigest(),
            GUEST_VERSION,
        )

    async def add(self, caller: Caller, files: Files, entry: CacheEntry, outputs: bytes) -> None:
        """Stores an entry, whose values are in `files` under its id, if there is room."""
        entries, most, is_stored = self._entries, caller.settings.cache_size, False
        try:
            entries.folder.mkdir(mode=0o700, exist_ok=True)
            free = shutil.disk_usage(entries.folder).free - SPARE_DISK_BYTES
            if outputs and entry.size + len(outputs) <= min(most, free):
                await download_entry(files, entry, entries.values_path(entry.id))
                await asyncio.to_thread(entries.outputs_path(entry.id).write_bytes, outputs)
                with self._journal.store.transaction():
                    for old in entries.for_source(entry.subject, entry.source_hash):
                        if _identity(old) == _identity(entry):
                            entries.remove(old.id)
                    entries.add(entry, most)
                is_stored = True
        except (Refusal, OSError) as error:
            _log.warning("A cache entry of %s was not kept: %s", self._manifest.name, error)
        finally:
            if not is_stored:
                entries.values_path(entry.id).unlink(missing_ok=True)
                entries.outputs_path(entry.id).unlink(missing_ok=True)

    def is_copying(self, cell: Cell) -> bool:
        return cell.source_hash in self._copies.values()

    async def finish_copies(self, of: Cell | None = None) -> None:
        tasks = [
            task for task, source in self._copies.items() if not of or of.source_hash == source
        ]
        if tasks:
            await asyncio.wait(tasks, timeout=_COPY_SECONDS)

    def give_up_copies(self) -> None:
        for task in self._copies:
            task.cancel()


async def download_entry(files: Files, entry: CacheEntry, target: Path) -> None:
    left = entry.size
    with target.open("wb") as file:
        async with aclosing(files.read(entry.id)) as chunks:
            async for chunk in chunks:
                if (left := left - len(chunk)) < 0:
                    raise OSError("it is larger than the kernel said")
                await asyncio.to_thread(file.write, chunk)


def hash_of_environment(python: object, variables: object) -> str:
    return _digest([python, *filter(None, [variables])])


def files_in(entries: list[CacheEntry]) -> set[str]:
    return {resource for entry in entries for resource in entry.conditions if is_input(resource)}


def unmet_conditions(entry: CacheEntry, held: Mapping[str, ResourceVersion]) -> list[str]:
    wanted = entry.conditions.items()
    return [resource for resource, digest in wanted if held.get(resource, ABSENT).hash != digest]


def _identity(entry: CacheEntry) -> object:
    return entry.workspace, entry.environment, entry.conditions


def _digest(value: object) -> str:
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()
