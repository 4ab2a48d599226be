"""Gives a project's workspaces, secrets, approvals and history to the place where it now is.

Only the very same folder gets them unasked. Nothing inside a folder counts as proof, since a copy
has it too, so a move between disks or machines needs a person's command.
"""

import asyncio
import itertools
import os
import shlex
from collections.abc import Awaitable, Callable
from contextlib import suppress
from dataclasses import dataclass, replace

from cellwright.core.access.caller import SYSTEM, Caller
from cellwright.core.access.secret_vault import SecretOwner
from cellwright.core.project.folder_identity import identity_of
from cellwright.core.workspaces.services import Services
from cellwright.core.workspaces.workspace import Workspace
from cellwright.errors import Refusal
from cellwright.numbered_names import name_then_numbered
from cellwright.store.records import Manifest
from cellwright.store.roots import RootChange
from cellwright.text import some

# The fields that may hold a path in the project.
_WITH_PATHS = ("root", "team_root", "notebook", "python", "machine", "packages", "open_files")


@dataclass(eq=False)
class Relocation:
    """Notices that a root is a known folder under another name, and moves what belongs to it."""

    services: Services
    load: Callable[[Manifest], Awaitable[Workspace]]
    # Takes a closed workspace out of memory, as its parts hold the old path.
    discard: Callable[[Manifest], None]

    def __post_init__(self) -> None:
        self._store, self._index = self.services.store, self.services.index
        self._lock = asyncio.Lock()
        # By new root, why its work has not followed yet.
        self._delays: dict[str, str] = {}

    async def follow(self, root: str) -> None:
        """Call it when a client arrives with that root."""
        roots, identity = self._store.roots, identity_of(root)
        if identity is None or (identity == roots.identity_of(root) and root not in self._delays):
            return
        async with self._lock:
            known = (old for old in roots.with_identity(identity) if old != root)
            old = next((old for old in known if not _is_at(identity, old)), None)
            try:
                if old:
                    await self._make_way(root, identity)
                    await self._move(RootChange(old, root))
                with self._store.transaction(durable=False):
                    roots.note(root, identity)
                self._delays.pop(root, None)
            except Refusal as refusal:
                if old:
                    self._delays[root] = f"This project has moved from {old}. {refusal}"

    async def try_again(self, root: str) -> None:
        if root in self._delays:
            await self.follow(root)

    async def _make_way(self, root: str, identity: str) -> None:
        """Sets aside the work of another folder that had this path, as that may turn up too."""
        if self._store.roots.identity_of(root) not in (None, identity):
            places = (f"{root} (earlier {number})" for number in itertools.count(1))
            free = (place for place in places if not self._store.roots.identity_of(place))
            await self._move(RootChange(root, next(free)))

    async def move_for_person(self, old: str, root: str) -> list[Manifest]:
        async with self._lock:
            if not (self._manifests_of(old) or self._store.secrets.owners_at({old})):
                gone = sorted({m.root for m in self._index.manifests.values() if _is_gone(m.root)})
                known = f"These are gone: {some(gone)}." if gone else "See `cellwright list`."
                raise Refusal("not_found", f"No work is recorded for {old}. {known}")
            recorded = self._store.roots.identity_of(old)
            if old == root or (_is_at(recorded, old) if recorded else not _is_gone(old)):
                raise Refusal(
                    "invalid_input",
                    f"{old} is still there, so its work stays with it. Run this in the project's "
                    "new place, once the old one is removed or renamed.",
                )
            moved = await self._move(RootChange(old, root))
            if identity := identity_of(root):
                with self._store.transaction():
                    self._store.roots.note(root, identity)
            self._delays.pop(root, None)
            return moved

    def advice_for(self, caller: Caller) -> str | None:
        """Says where this project's work may be, if it has not followed."""
        root = str(caller.settings.root)
        if caller.only_workspace or caller.settings.team_root:
            return None
        if delay := self._delays.get(root):
            return delay
        known = self._index.owned(caller, any_root=True)
        gone = set(filter(_is_gone, {manifest.root for manifest in known}))
        if old := next((m.root for m in known if m.root in gone and self._is_like(m, root)), None):
            return (
                f"{old} is gone, and had notebooks like this project's. If it has moved here, a "
                "person can bring its workspaces and secrets along with "
                f"`cellwright relocate {shlex.quote(old)}`."
            )
        return None

    def _is_like(self, manifest: Manifest, root: str) -> bool:
        if os.path.isabs(manifest.notebook) or manifest.one_shot:
            return False
        with suppress(OSError):
            size = os.lstat(os.path.join(root, manifest.notebook)).st_size
            has_same_name = os.path.basename(manifest.root) == os.path.basename(root)
            states = self._store.notebooks.file_states(manifest.id)
            return has_same_name or any(state.size == size for state in states)
        return False

    def _manifests_of(self, root: str) -> list[Manifest]:
        return [m for m in self._index.manifests.values() if root in (m.root, m.team_root)]

    async def _move(self, change: RootChange) -> list[Manifest]:
        await self._close_all(change.old)
        manifests = self._manifests_of(change.old)
        roots = {change.old, *(manifest.root for manifest in manifests)}
        # First, since until the rows have moved, a crash has all of this done again.
        for subject, root in self._store.secrets.owners_at(roots):
            self.services.secrets.move(SecretOwner(subject, root), change.apply(root))
        moved = self._with_new_paths(manifests, change)
        with self._store.transaction():
            self._store.roots.move(change, roots, [manifest.id for manifest in manifests])
            self.services.approvals.follow_project(change, roots)
            for subject, path, data_class in self._store.roots.class_marks_below(change.old):
                self.services.artifacts.mark(subject, change.apply(path), data_class)
            names = {old.name: new.name for old, new in zip(manifests, moved, strict=True)}
            self._move_tokens(change, names)
            for manifest in moved:
                self._store.save_manifest(manifest)
                self._store.events.append(manifest.id, SYSTEM, "project.moved", {"was": change.old})
        for manifest, new in zip(manifests, moved, strict=True):
            self.discard(manifest)
            vars(manifest).update(vars(new))
        self._index.rebuild()
        self.services.artifacts.read_bundles()
        for manifest in manifests:
            if manifest.unsaved and not _is_gone(manifest.root):
                await (await self.load(manifest)).save()
        return manifests

    async def _close_all(self, root: str) -> None:
        """A kernel's sandbox shows the project at its old path, so none can stay."""
        manifests = self._manifests_of(root)
        due = [m for m in manifests if m.status.is_open or m.holds_machine or m.unsaved]
        workspaces = [await self.load(manifest) for manifest in due]
        for workspace in workspaces:
            is_taken = workspace.manifest.taken_over and workspace.manifest.status.is_open
            if workspace.is_busy or workspace.machine.is_held or is_taken:
                raise Refusal(
                    "denied",
                    f"Its work follows once the workspace {workspace.name} there has no run, "
                    f"remote machine or person in it. `cellwright close {workspace.name}` ends it.",
                )
        for workspace in workspaces:
            # Another project may be at the old path by now.
            workspace.file.detach()
            try:
                if workspace.manifest.status.is_open:
                    await workspace.close(SYSTEM)
            finally:
                self.discard(workspace.manifest)
        if any(manifest.status.is_open for manifest in self._manifests_of(root)):
            raise Refusal("denied", "A client still uses the old place. End it, and try again.")

    def _with_new_paths(self, manifests: list[Manifest], change: RootChange) -> list[Manifest]:
        """One whose name is taken in the new place gets a number."""
        everyone = self._index.manifests.values()
        taken = {(m.subject, m.root, m.name) for m in everyone}
        arriving = {manifest.name for manifest in manifests}
        moved = []
        for old in manifests:
            new = replace(old, **{name: change.apply(getattr(old, name)) for name in _WITH_PATHS})
            names = (n for n in name_then_numbered(old.name) if n == old.name or n not in arriving)
            new.name = next(name for name in names if (new.subject, new.root, name) not in taken)
            new.folder = old.folder_name
            taken.add((new.subject, new.root, new.name))
            moved.append(new)
        return moved

    def _move_tokens(self, change: RootChange, names: dict[str, str]) -> None:
        for token in self._store.tokens.all():
            if token.root == change.old:
                name = names.get(token.workspace, token.workspace)
                self._store.tokens.update(replace(token, root=change.new, workspace=name))


def _is_gone(root: str) -> bool:
    """A link that is left in its place does not count."""
    return not os.path.isdir(root) or os.path.realpath(root) != root


def _is_at(identity: str, root: str) -> bool:
    return not _is_gone(root) and identity_of(root) == identity
