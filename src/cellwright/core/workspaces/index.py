"""Which workspaces exist, and which of them a call means."""

import os
from dataclasses import dataclass, replace
from pathlib import Path

from cellwright.core.access import workspace_names
from cellwright.core.access.caller import OPERATOR, PERSON, SYSTEM, Caller
from cellwright.core.artifacts.registry import Artifacts
from cellwright.errors import Refusal
from cellwright.store.records import Manifest
from cellwright.store.store import Store
from cellwright.text import shorten, some

_TRANSITIONS = ("workspace.closed", "workspace.cleaning", "workspace.resumed")


@dataclass(frozen=True)
class OpenRequest:
    """The workspace that a caller asks for. `notebook` is checked already."""

    name: str | None = None
    notebook: str | None = None
    runtime: str | None = None
    in_place: bool | None = None
    task: str | None = None
    start_folder: str | None = None
    one_shot: bool = False
    account: str | None = None
    # A workspace that is created with inputs is private, unless `in_place` says otherwise.
    has_inputs: bool = False
    python: str | None = None
    # As in a manifest.
    script: str | None = None
    is_a_copy: bool = False


class WorkspaceIndex:
    """All manifests of a home, by id, root and notebook. It loads no workspace."""

    def __init__(self, home: Path, store: Store, artifacts: Artifacts) -> None:
        self._home, self._store, self._artifacts = home, store, artifacts
        self.manifests: dict[str, Manifest] = {}
        self._by_root: dict[str, list[Manifest]] = {}
        self._by_notebook: dict[Path, list[Manifest]] = {}
        for manifest in store.manifests():
            self.add(manifest)

    def add(self, manifest: Manifest) -> None:
        self.manifests[manifest.id] = manifest
        self._by_root.setdefault(manifest.root, []).append(manifest)
        self._by_notebook.setdefault(Path(manifest.root, manifest.notebook), []).append(manifest)

    def rebuild(self) -> None:
        """For when manifests' roots have changed."""
        self._by_root.clear()
        self._by_notebook.clear()
        for manifest in list(self.manifests.values()):
            self.add(manifest)

    def rename_notebook(self, manifest: Manifest, notebook: str) -> bool:
        """Follows its file to another path, unless another workspace has that one open."""
        if self.open_with(manifest.root, notebook):
            return False
        self._store.output_history.rename(manifest, notebook)
        manifest.notebook = notebook
        self._by_notebook.setdefault(Path(manifest.root, notebook), []).append(manifest)
        return True

    def open_with(self, root: str | Path, notebook: str) -> Manifest | None:
        """The open workspace that has this file, from whichever root and by whichever path."""
        real = os.path.realpath(Path(root, notebook))
        still_open = (m for m in self.manifests.values() if m.status.is_open)
        return next(
            (m for m in still_open if os.path.realpath(Path(m.root, m.notebook)) == real), None
        )

    def protected_paths(self, root: str) -> list[str]:
        """Cellwright's own paths below that root: open notebooks, bundles and the home."""
        near = (m for other, ones in self._by_root.items() if _overlap(root, other) for m in ones)
        notebooks = [
            os.path.join(m.root, m.notebook) for m in near if m.status.is_open or m.unsaved
        ]
        ours = [*notebooks, *self._artifacts.bundle_folders(), str(self._home)]
        return sorted({path for path in ours if path.startswith(f"{root}/")})

    def is_anothers_work(
        self, subject: str, only_workspace: str | None, is_apart: bool, path: Path
    ) -> bool:
        """Whether only workspaces that this subject may not know of have used that file.

        A server's one identity has the operator's root, with the notebooks that are not in use.
        """
        if self._artifacts.is_in_anothers_bundle(subject, only_workspace, path):
            return True
        users = self._by_notebook.get(path, [])
        users = [m for m in users if is_apart or m.subject != OPERATOR or m.status.is_open]
        return bool(users) and not any(
            m.subject == subject and only_workspace in (None, m.name) for m in users
        )

    def account_of(self, caller: Caller) -> str:
        return self._store.chosen_account(caller.connection) or caller.settings.colab_account

    def owned(self, caller: Caller, any_root: bool = False) -> list[Manifest]:
        root = str(caller.settings.root)
        known = filter(caller.may_know, self.manifests.values())
        return [m for m in known if any_root or (m.root, m.subject) == (root, caller.subject)]

    def identify(self, caller: Caller, name: str | None) -> Manifest | None:
        """The workspace that a call means, or None if it names none and has used none."""
        if name is not None:
            if found := self.existing(caller, OpenRequest(name)):
                return found
            owned = self.owned(caller)
            known = f"There are: {some([m.name for m in owned][::-1])}. " if owned else ""
            raise Refusal(
                "not_found",
                f"There is no workspace {shorten(name, 80)!r}. {known}open_workspace creates one.",
            )
        if caller.only_workspace:
            return self.existing(caller, OpenRequest(caller.only_workspace))
        if caller.has_many_chats:
            if owned := sorted(
                self.owned(caller), key=lambda m: (not m.status.is_open, -m.expires)
            ):
                raise Refusal(
                    "invalid_input",
                    "This server cannot tell your chats apart, so pass `workspace`. For a new "
                    f"task, call open_workspace. You have: {some([m.name for m in owned])}.",
                )
            return None
        # A project that has moved has taken its workspaces along.
        root = str(caller.settings.root)
        used = [m for m in map(self.manifests.__getitem__, caller.told) if m.root == root]
        still_open = [manifest for manifest in used if manifest.status.is_open]
        if len(still_open) > 1:
            raise Refusal(
                "invalid_input",
                f"This connection uses several workspaces: {some([m.name for m in still_open])}."
                " Pass the one that you mean as `workspace`.",
            )
        implied = next(iter(still_open or used[-1:]), None)
        for other in used:
            if implied and other is not implied:
                self._require_known_closed(caller, other, implied)
        return implied

    def _require_known_closed(self, caller: Caller, closed: Manifest, implied: Manifest) -> None:
        """Refuses while the caller may take `closed` for open, and so may mean that one."""
        told = caller.seen.get(closed.id, caller.told[closed.id])
        end = self._store.events.first_by_others(closed.id, told, caller.actor, _TRANSITIONS)
        # A caller that has made a new workspace since then has moved on.
        if end is None or end.time < implied.created:
            return
        if end.type == "workspace.closed":
            who = {PERSON: "A person", SYSTEM: "Cellwright"}.get(end.actor, "Another client")
            what = f"{who} has closed {closed.name}"
        elif end.data.get("was_open"):
            what = f"{closed.name} has expired"
        else:
            return
        raise Refusal(
            "invalid_input",
            f"{what}, and this connection also uses {implied.name}, so nothing was done. Pass the "
            "one that you mean as `workspace`.",
        )

    def restrict_to_own_workspace(self, caller: Caller, wanted: OpenRequest) -> OpenRequest:
        only = caller.only_workspace
        if only is None:
            return wanted
        known = self.existing(caller, OpenRequest(only))
        notebook = known.notebook if known else workspace_names.default_notebook(only)
        if wanted.name not in (None, only) or (
            caller.token and wanted.notebook not in (None, notebook)
        ):
            raise Refusal(
                "denied",
                f"This connection is for the workspace {only} alone. "
                "Leave out `workspace` and `notebook`.",
            )
        settings = caller.settings
        if settings.is_in_notebook and wanted.runtime not in (None, settings.runtime):
            raise Refusal(
                "denied",
                "This connection is for the kernel of a person's notebook. Leave out `runtime`; "
                "only they can change its hardware.",
            )
        return replace(wanted, name=only)

    def existing(self, caller: Caller, wanted: OpenRequest) -> Manifest | None:
        owned = self.owned(caller)
        if wanted.name is not None:
            return next((m for m in owned if m.name == wanted.name), None)
        if wanted.notebook is None or wanted.one_shot:
            return None
        earlier = (m for m in reversed(owned) if m.notebook == wanted.notebook and not m.one_shot)
        holder = self.holder_of(caller, wanted.notebook)
        return holder if holder and not holder.one_shot else next(earlier, None)

    def holder_of(self, caller: Caller, notebook: str) -> Manifest | None:
        owned = self.owned(caller)
        return next((m for m in owned if m.notebook == notebook and m.status.is_open), None)


def _overlap(one: str, other: str) -> bool:
    return f"{one}/".startswith(f"{other}/") or other.startswith(f"{one}/")
