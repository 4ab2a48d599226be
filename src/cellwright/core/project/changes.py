"""Gives each run a journal for its changes to the project, and moves those into the store.

The watcher writes the code's journals (guest/watcher/project_guard.py). The daemon writes
those of its own changes, and of all code where there is no watcher.
"""

import asyncio
import json
import logging
import os
import secrets
from collections.abc import Awaitable, Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path, PurePosixPath
from typing import Any

from cellwright import limits
from cellwright.core.access.caller import Caller
from cellwright.core.access.file_grants import FileGrants, file_rules
from cellwright.core.jobs.jobs import Job, Jobs
from cellwright.core.journal import Journal
from cellwright.core.project import notes, snapshots
from cellwright.core.project.change_journal import JournalContents, is_same, read_journal, state_now
from cellwright.errors import Refusal
from cellwright.folder import remove_tree
from cellwright.guest.file_versions import ANY_FILE, ChangeJournal, database_files, state_of
from cellwright.guest.syncing import make_folders
from cellwright.store.file_changes import FileChange, State
from cellwright.store.records import Run
from cellwright.text import size

_log = logging.getLogger(__name__)


@dataclass(eq=False)
class ProjectChanges:
    """Records what each run changes in the project, with the old versions for undo."""

    journal: Journal
    jobs: Jobs
    folder: Path
    grants: FileGrants
    # Gives the root's open notebooks and bundles, and Cellwright's home.
    protected: Callable[[], list[str]]
    is_watched: Callable[[Caller], Awaitable[bool]]
    is_shared: Callable[[], bool]

    def __post_init__(self) -> None:
        self._manifest, self._store = self.journal.manifest, self.journal.store
        self._rows = self._store.file_changes
        self._top = self._manifest.root
        self._snapshots = snapshots.Snapshots(self._top, self.folder / "ahead")
        self._settling = asyncio.Lock()
        # The journals that are still being written: the kernel's, and each job's own.
        self._kernel_journal = self._version = ""
        self._own: dict[Job, ChangeJournal] = {}
        self._rules: dict[str, Any] = {}
        with suppress(OSError, ValueError):
            self._kernel_journal, self._version = os.readlink(self.folder / "current").split()
            self._rules = json.loads((self.folder / "rules.json").read_bytes())
        # The files that the kernel has open for writing, as they were after its latest run.
        self._left_open: dict[str, State] = {}
        self._closing: set[str] = set()
        self.guard_for_hooks: dict[str, Any] | None = None
        self._has_said_too_large = False

    def _granted(self) -> dict[Any, set[str]]:
        return self.grants.granted(self._manifest.subject, self._top, self._manifest.id)

    def _protected_for(self, caller: Caller) -> list[str]:
        policy = caller.settings.policy
        return [*self.protected(), *([policy] if os.path.isabs(policy) else [])]

    async def begin_code(self, job: Job) -> str:
        """Sets the rules before a job's cells or shell command. Returns its journal's name."""
        caller, name = job.caller, _new_name(job.run.number)
        assert caller
        granted = self._granted()
        rules: dict[str, Any] = {
            "patterns": file_rules(caller).patterns,
            "protected": self._protected_for(caller) if self._manifest.in_place else [],
            "read": sorted(granted.get("secret", ())),
            "lose": sorted(granted.get("unkept", ())),
            "limit": caller.settings.undo_size,
        }
        is_watched = await self.is_watched(caller)
        is_guarded = self._manifest.in_place and not self.is_shared()
        self.guard_for_hooks = rules if is_guarded and not is_watched else None
        if not (is_watched or self._manifest.in_place):
            return name
        journal = ChangeJournal(self._top, str(self.folder / name), rules["limit"])
        if not job.run.uses_kernel:
            await self.end(job)
            self._own[job] = journal
        with _explained():
            self._switch_journal(
                name if job.run.uses_kernel else self._kernel_journal or _new_name(0), rules
            )
            await self._settle_all(job)
            if not is_watched:
                await self._take_snapshot(job, journal, rules)
        return name

    def _switch_journal(self, name: str, rules: dict[str, Any]) -> None:
        """Tells the watchers where the kernel's changes go from now on, and by which rules."""
        if rules != self._rules or not self.folder.exists():
            make_folders(self.folder, 0o700)
            (self.folder / "rules.new").write_text(json.dumps(rules))
            os.replace(self.folder / "rules.new", self.folder / "rules.json")
            self._rules, self._version = rules, secrets.token_hex(4)
        link = f"{self.folder}/current-{secrets.token_hex(4)}"
        os.symlink(f"{name} {self._version}", link)
        os.replace(link, f"{self.folder}/current")
        self._kernel_journal = name

    async def _take_snapshot(self, job: Job, journal: ChangeJournal, rules: dict[str, Any]) -> None:
        but = tuple(f"{path}/" for path in rules["protected"])
        try:
            async with self._settling:
                is_alone = len(self._journals()) == 0
                await asyncio.to_thread(
                    self._snapshots.take, journal, rules["limit"], but, is_alone
                )
        except snapshots.ProjectTooLarge as measure:
            if not self._has_said_too_large:
                self._has_said_too_large = True
                job.run.notes.append(
                    "What code changes in the project is not listed, and cannot be undone: there "
                    f"is no file watcher here, and {measure}, which is too much to copy ahead."
                )

    async def end(self, job: Job, has_the_kernel: bool = False) -> None:
        """Stores a finished job's journal. What its threads do later gets a new journal."""
        if self._own.pop(job, None) or (has_the_kernel and self._has_kernel_journal()):
            await self._settle(job, has_the_kernel)

    async def settle(self, spares_kernel: bool = False) -> None:
        """Stores what threads or a crash have left. The kernel's journal may be in use."""
        await self._settle(None, bool(self._kernel_journal) and not spares_kernel)

    def require_settled(self) -> None:
        if self._journals():
            raise Refusal("runtime_unavailable", "Old versions of files are not in the store yet.")

    async def _settle(self, job: Job | None, rotates_kernel_journal: bool) -> None:
        try:
            with _explained():
                if rotates_kernel_journal and self._has_kernel_journal():
                    self._switch_journal(_new_name(_run_of(self._kernel_journal)), self._rules)
                await self._settle_all(job)
        except Refusal as refusal:
            # The journal stays, and the next run stores it.
            _log.warning("The changes of %s are not stored yet. %s", self._manifest.name, refusal)
            if job:
                job.run.notes.append(f"Its changes to files are not listed yet. {refusal}")

    async def after_kernel_ended(self) -> None:
        """Stores the last changes, ignoring a database's write-back of its journal as it closes."""
        closed, self._left_open = self._left_open, {}
        with suppress(Refusal), self._store.transaction():
            for path, was in closed.items():
                if (row := self._rows.latest_of(self._top, path)) and is_same(path, row.after, was):
                    row.after = state_now(self._top, path)
                    self._rows.update(row)
        self._closing = set(closed)
        try:
            await self.settle()
        finally:
            self._closing = set()

    def _has_kernel_journal(self) -> bool:
        """Whether the kernel's journal has an entry. Its folder is made with the first."""
        return bool(self._kernel_journal) and os.path.exists(
            f"{self.folder}/{self._kernel_journal}"
        )

    def _journals(self) -> list[str]:
        return journals_in(self.folder)

    async def _settle_all(self, job: Job | None) -> None:
        async with self._settling:
            in_use = {self._kernel_journal, *(Path(one.folder).name for one in self._own.values())}
            for name in [name for name in self._journals() if name not in in_use]:
                folder = self.folder / name
                found = await asyncio.to_thread(read_journal, self._top, folder, self._rows.folder)
                self._store_journal(_run_of(name), found, job)
                if job:
                    job.missed.update(found.missed)
                    job.listed.update(found.listed)
                await asyncio.to_thread(remove_tree, folder)

    def _store_journal(self, number: int, found: JournalContents, job: Job | None) -> None:
        is_its_own = job is not None and job.run.number == number
        # An unfinished job would later save its own record over a copy from the store.
        owner = job if is_its_own else self.jobs.active.get(number)
        run = owner.run if owner else self._store.run(self._manifest.id, number)
        if found.left_open is not None:
            self._manifest.open_files = found.left_open
            parts = (part for path in found.left_open for part in database_files(path))
            self._left_open = {part: state_now(self._top, part) for part in parts}
        if job:
            self.tell_of_refusals(job, found.refusals)
        changes = [change for change in found.changes if change.path not in self._closing]
        if changes and run:
            summary = self._record(run, changes)
            if job and summary and not is_its_own:
                job.run.notes.append(f"After {run.id}, what it had started {summary}.")

    def _record(self, run: Run, changes: list[FileChange]) -> str:
        limit, dropped = self._rules.get("limit"), []
        with self._store.transaction():
            earlier = self._rows.of_run(self._manifest.id, run.number)
            # A daemon may have died between storing a journal and removing it.
            if any(row.journal == changes[0].journal for row in earlier):
                return ""
            self._mark_originals(changes, is_undo=run.kind == "undo")
            for change in changes:
                self._rows.add(self._manifest.id, run.number, self._top, change)
            if limit is not None and any(change.kept for change in changes):
                dropped = self._rows.make_room(limit)
            changed = notes.changed_files([*earlier, *changes])
            summary = notes.describe(notes.changed_files(changes))
            run.facts["changed"] = changed[: limits.REPLY_CHANGED_FILES]
            if summary and run.kind != "file":
                run.notes.append(f"In the project: {summary}.")
            if any(is_original for _, is_original in dropped):
                run.notes.append(
                    "undo-size is reached, so the oldest runs can no longer be undone."
                )
            self._store.save_run(self._manifest.id, run)
            if summary:
                self.journal.record(run.actor, "project.changed", run=run.id, what=summary)
        for kept, _ in dropped:
            self._rows.remove(kept)
        return summary

    def _mark_originals(self, changes: list[FileChange], is_undo: bool) -> None:
        """Marks which versions are the user's. A move, an append or an undo keeps them so."""
        by_path = {change.path: change for change in changes}
        for change in changes:
            last = self._rows.latest_of(self._top, change.path)
            is_ours = last and last.is_ours and is_same(change.path, last.after, change.before)
            change.is_original, change.is_ours = not is_ours, not is_undo
        for change in changes:
            holder = change if change.is_companion else by_path.get(change.source or "")
            if holder and change.is_original:
                holder.is_ours = False

    def tell_of_refusals(self, job: Job, refusals: Iterable[dict[str, Any]]) -> None:
        def ask(access: Any, path: str, summary: str) -> Any:
            return self.grants.request(self._manifest, job.run.actor, access, path, summary)

        told = notes.of_refusals(
            refusals, self._top, self._rules.get("limit", 0), ask, self._manifest.one_shot
        )
        job.run.notes += [note for note in told if note not in job.run.notes]

    def require_changeable(self, caller: Caller, path: str) -> None:
        """Checks a write by the daemon itself, to a path below the root with no link on the way."""
        whole, present = f"{self._top}/{path}", state_of(self._top, path)
        protected = tuple(f"{one}/" for one in self._protected_for(caller))
        if f"{whole}/".startswith(protected) or file_rules(caller).is_protected(self._top, path):
            raise Refusal("denied", f"{path} {notes.PROTECTED}")
        if present and present["kind"] == "file":
            self.grants.require_readable(caller, self._manifest, self._top, path)
            if present["size"] > caller.settings.undo_size and not self._may_lose(whole):
                summary = f"change {path} ({size(present['size'])}), with no way to undo it"
                self.grants.require(caller, self._manifest, "unkept", whole, summary)

    def _may_lose(self, whole: str) -> bool:
        return not self._granted().get("unkept", set()).isdisjoint((whole, ANY_FILE))

    async def keep(self, job: Job, path: str) -> None:
        """Saves the old version before the daemon changes a path. May raise NeedsApproval."""
        assert job.caller
        self.require_changeable(job.caller, path)
        journal, limit = self.journal_of(job), job.caller.settings.undo_size

        def keep() -> None:
            for parent in map(str, reversed(PurePosixPath(path).parents[:-1])):
                if not os.path.lexists(f"{self._top}/{parent}"):
                    journal.before(parent, "add")
            present = state_of(self._top, path) or {}
            if present.get("size", 0) > limit:
                journal.give_up(path)
            else:
                journal.before(path, "remove")

        with _explained():
            if state_of(self._top, path):
                await asyncio.to_thread(keep)
            else:
                keep()

    def journal_of(self, job: Job) -> ChangeJournal:
        """The job's journal for the daemon's own changes. These are checked, so it has no limit."""
        assert job.caller
        if "limit" not in self._rules:
            self._rules = {"limit": job.caller.settings.undo_size}
        if job not in self._own:
            folder = str(self.folder / _new_name(job.run.number))
            self._own[job] = ChangeJournal(self._top, folder, float("inf"))
        return self._own[job]

    async def cleanup(self) -> None:
        """Stores the last journals and removes the snapshots, when the workspace is closed."""
        await self.after_kernel_ended()
        self._snapshots = snapshots.Snapshots(self._top, self.folder / "ahead")
        if not self._journals():
            for name in os.listdir(self.folder) if self.folder.exists() else ():
                if name.startswith(("ahead", "spares-")):
                    await asyncio.to_thread(remove_tree, self.folder / name)
            # The link dangles, which programs that copy the home may trip over.
            with suppress(OSError):
                (self.folder / "current").unlink()
                self._kernel_journal = ""


def journals_in(folder: Path) -> list[str]:
    """The names of the journals that are not in the store yet, the oldest first."""
    with suppress(FileNotFoundError):
        return sorted((name for name in os.listdir(folder) if name[0].isdigit()), key=_run_of)
    return []


def _new_name(run: int) -> str:
    return f"{run}-{secrets.token_hex(6)}"


def _run_of(name: str) -> int:
    return int(name.partition("-")[0])


@contextmanager
def _explained() -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise Refusal(
            "runtime_unavailable",
            f"Old versions of the project's files cannot be kept for undo: {error.strerror}. "
            "Free some space in Cellwright's home, then try again.",
        ) from error
