"""What a reply says of the project's files: those that a run changed, and those it was refused."""

import os
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import Any

from cellwright.core.access.approvals import how_to_approve
from cellwright.core.access.file_grants import Access
from cellwright.core.project.change_journal import is_by_product
from cellwright.errors import Refusal
from cellwright.guest.file_versions import ANY_FILE, database_of
from cellwright.store.file_changes import FileChange, State
from cellwright.store.records import Approval
from cellwright.text import shorten, size, some

_MOST_REQUESTS = 5
PROTECTED = (
    "is write-protected: programs outside the sandbox run or obey it, or it is an open notebook or "
    "a published bundle. Write elsewhere, or have a person make the change."
)


def changed_files(changes: Iterable[FileChange]) -> list[dict[str, str]]:
    """Lists what changed. A database stands for its journal, and a folder's files for it."""
    spans: dict[str, tuple[State, State]] = {}
    for change in changes:
        spans[change.path] = spans.get(change.path, (change.before,))[0], change.after
    parents = {os.path.dirname(path) for path in spans}
    found = []
    for path, (before, after) in sorted(spans.items()):
        is_journal = database_of(path) != path and database_of(path) in spans
        is_folder = path in parents and all(s["kind"] == "folder" for s in (before, after) if s)
        if (before or after) and not (is_journal or is_folder or is_by_product(path)):
            how = "modified" if before and after else "created" if after else "deleted"
            found.append({"path": path, "change": how})
    return found


def describe(changed: Sequence[dict[str, str]]) -> str:
    kinds = ("created", "modified", "deleted")
    paths = {kind: [one["path"] for one in changed if one["change"] == kind] for kind in kinds}
    return "; ".join(
        f"{kind} {shorten(some(ones, 5), 400)}" for kind, ones in paths.items() if ones
    )


def how_to_approve_for_good(approval: Approval) -> str:
    """Advises `--always`, as the workspace of `cellwright run` is gone before a person decides."""
    return f"To allow it, run `cellwright approve {approval.id} --always`, and try again."


def _by_folder(refusals: dict[tuple[str, str], Any]) -> dict[tuple[str, str], Any]:
    """Merges the refusals of several files outside the project into one, for their folder."""
    outside = {path for why, path in refusals if why == "outside"}
    counts = Counter(map(os.path.dirname, outside))
    folders = outside | {folder for folder, count in counts.items() if count > 2 and folder != "/"}
    kept = {key: refusal for key, refusal in refusals.items() if key[0] != "outside"}
    tops = (path for path in sorted(folders) if folders.isdisjoint(map(str, Path(path).parents)))
    return kept | dict.fromkeys(("outside", path) for path in tops)


def of_refusals(
    refusals: Iterable[dict[str, Any]],
    top: str,
    undo_size: int,
    ask: Callable[[Access, str, str], Approval],
    is_one_shot: bool,
) -> list[str]:
    """Words a note for each refusal. `ask(access, path, summary)` makes a request for a person."""

    def named(path: str) -> str:
        return shorten(path.removeprefix(f"{top}/"), 200)

    def request(access: Access, path: str, summary: str, then: str = "run the code again") -> str:
        try:
            approval = ask(access, path, summary)
        except Refusal as refusal:
            return refusal.message
        if approval.state == "denied":
            return "A person has denied that. Do without it."
        if is_one_shot:
            return how_to_approve_for_good(approval)
        if approval.state == "approved":
            return f"A person has allowed it; {then}."
        return f"{how_to_approve(approval)} Then {then}."

    notes, protected = list[str](), list[str]()
    distinct = {(one["refused"], one["file"]): one for one in refusals}
    for (why, path), refusal in _by_folder(distinct).items():
        name = named(path)
        if why == "protected":
            protected.append(name)
        elif why == "bundles":
            notes.append(
                "A walk through the whole project left out the published bundles, which hold "
                "copies of its files. They show when listed by themselves."
            )
        elif why == "above":
            notes.append(
                f"The code listed {name}, outside the project, where other files do not show. "
                "Use a file or folder there by its name, and a person is asked for it."
            )
        elif len(notes) == _MOST_REQUESTS:
            notes.append("More files were refused; use one to have it named.")
        elif len(notes) > _MOST_REQUESTS:
            continue
        elif why == "secret":
            advice = request("secret", path, f"read the secret file {name}")
            notes.append(f"Refused: {name} is a secret file. {advice}")
        elif why == "link":
            target = refusal["target"]
            summary = f"read {target}, where the link {name} leads"
            advice = request("outside", target, summary, "call run_cells(restart=true)")
            notes.append(f"{name} is a link to {target}, outside the project. {advice}")
        elif why == "outside":
            summary = f"read {path}, outside the project"
            advice = request("outside", path, summary, "call run_cells(restart=true)")
            notes.append(f"The code looked for {name}, which is outside the project. {advice}")
        elif why == "large" and path == ANY_FILE:
            advice = request("unkept", path, "change files with no way to undo it, past undo-size")
            notes.append(
                f"Refused: this run has replaced {size(undo_size)} of files, which is all that "
                f"undo can keep (undo-size). {advice}"
            )
        elif why == "large":
            advice = request("unkept", path, f"change {name}, with no way to undo it")
            notes.append(
                f"{name} is too large for undo to keep (undo-size is {size(undo_size)}), so it "
                f"opens only for reading. That is enough for queries. To change it: {advice}"
            )
        else:
            notes.append(
                f"Refused: {name} is unchanged, as its old version could not be kept for undo "
                f"({refusal['cause']}). Free some space in Cellwright's home, then try again."
            )
    return notes + ([f"Refused: {some(protected, 4)} {PROTECTED}"] if protected else [])
