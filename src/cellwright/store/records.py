"""What the store keeps about workspaces, runs, inputs and events."""

from dataclasses import dataclass, field
from enum import StrEnum
from typing import Any, Literal

from cellwright.errors import ErrorCode
from cellwright.policy.rules import DataClass


class Status(StrEnum):
    """The six states of a workspace."""

    CREATED = "CREATED"
    RUNNING = "RUNNING"
    WAITING_HUMAN = "WAITING_HUMAN"
    COMPLETED = "COMPLETED"
    CLEANING = "CLEANING"
    EXPIRED = "EXPIRED"

    @property
    def is_open(self) -> bool:
        return self in (Status.CREATED, Status.RUNNING, Status.WAITING_HUMAN)


@dataclass
class Manifest:
    """A workspace's stored state. The fields' names are JSON keys, so they cannot be renamed."""

    id: str
    name: str
    subject: str
    tenant: str
    task: str | None
    root: str
    notebook_id: str
    # Relative to the root. Only a person's `run --output` makes it absolute.
    notebook: str
    runtime: str
    in_place: bool
    start_folder: str
    status: Status
    created: float
    expires: float
    ttl: float
    # Whatever the provider needs in order to find the machine and the kernel again.
    machine: dict[str, Any] | None = None
    kernel: dict[str, Any] | None = None
    kernels_started: int = 0
    # Its kernel was stopped as idle. These cells, by id and version, are yet to rebuild it.
    cells_to_rebuild: dict[str, int] | None = None
    # A hash of the Python version and installed packages, when the kernel started.
    environment_hash: str | None = None
    # The store holds changes that the .ipynb lacks.
    unsaved: bool = False
    # The folder is a new one, which has not been given the recorded inputs yet.
    inputs_missing: bool = False
    # Made by `cellwright run` for one run, so its notebook does not lead back to it.
    one_shot: bool = False
    # The notebook that it ran, which is not `notebook` after --output.
    source_notebook: str | None = None
    account: str | None = None
    # A remote machine has been asked for, and its release is not confirmed.
    holds_machine: bool = False
    # The runtime and handle of each other machine that is held, as in a move.
    spare_machines: list[tuple[str, dict[str, Any]]] = field(default_factory=list)
    # The workspace's folder is the one on that machine, and not the one here.
    files_away: bool = False
    # What was not copied back from a machine whose release is not confirmed yet.
    files_left: list[str] = field(default_factory=list)
    # The lock of the workspace's own layer of packages.
    packages: dict[str, Any] | None = None
    # What the running kernel was confined with.
    confinement: dict[str, Any] | None = None
    # The guarantees that the policy wants and the runtime lacks, once they have been reported.
    shortfalls: list[str] = field(default_factory=list)
    # The budget that goes on being enforced between calls, and who pays.
    metering: dict[str, Any] | None = None
    # The highest class of data that it has been given.
    data_class: DataClass | None = None
    # The folder whose files show through this root.
    team_root: str | None = None
    # A person has it, and agents may only read until it is handed back.
    taken_over: bool = False
    # Its folder's name, if that was made for the spare kernel before the workspace had one.
    folder: str | None = None
    # Where the gate runs, if not on the workspace's own machine.
    gate_runtime: str | None = None
    # Why it does not work in the project, if it was not asked to be private.
    why_private: str | None = None
    # It worked in the project before it moved, and does so again when it comes back.
    returns_to_project: bool = False
    # When it left, and the folders that its modules were imported from there.
    left_project: float | None = None
    import_folders: list[str] = field(default_factory=list)
    # The project's files that code looked for there in vain, and then wrote.
    made_anew: list[str] = field(default_factory=list)
    # The folders and links that its inputs follow, each by its path here and under the root.
    followed: list[tuple[str, str]] = field(default_factory=list)
    # Paths in those that were removed here, or hold the workspace's own work.
    unfollowed: list[str] = field(default_factory=list)
    # It was last opened under a strict policy, so none of its files outlasts it unasked.
    is_strict: bool = False
    # The names at the top of its folder whose files were registered as it expired.
    kept_at_expiry: list[str] = field(default_factory=list)
    # The interpreter of its local kernels, if one was named or found for it.
    python: str | None = None
    # The project's files that its kernel has open for writing.
    open_files: list[str] = field(default_factory=list)
    # The version of its kernel's guest code. A daemon with another cannot use that kernel.
    guest_version: int = 0
    # The cells of the machine's browser tab, in its order, as they were last seen there.
    page_cells: list[tuple[str, str, str, int | None]] = field(default_factory=list)
    # What the latest agents' clients call themselves, by actor. The last worked here most recently.
    clients: dict[str, str] = field(default_factory=dict)
    # The version that the .ipynb named when it was last taken whole, and the revision just then.
    file_origin: tuple[str | None, int] | None = None
    # The jupytext script by which its notebook was opened.
    script: str | None = None
    # Its notebook is a command's copy of another, so any pairing in it is that one's.
    is_a_copy: bool = False

    @property
    def folder_name(self) -> str:
        return self.folder or f"{self.name}-{self.id[:6]}"


RunKind = Literal[
    "cells",
    "scratch",
    "shell",
    "open",
    "import",
    "install",
    "move",
    "close",
    "gate",
    "export",
    "file",
    "undo",
    "variants",
]
RunStatus = Literal[
    "running",
    "needs_input",
    "waiting_human",
    "ok",
    "error",
    "interrupted",
    "timed_out",
    "kernel_died",
    "refused",
]
WAITING = ("needs_input", "waiting_human")
UNFINISHED = ("running", *WAITING)


@dataclass
class Execution:
    """One cell, piece of scratch code or shell command within a run."""

    # Both the key of its outputs and the id of its request to the kernel.
    key: str
    position: int
    label: str
    cell: str | None
    version: int
    started: float
    time_limit: float
    ended: float | None = None
    status: RunStatus = "running"
    remark: str = ""
    # The guest's description of an exception.
    failure: dict[str, Any] | None = None
    prompt: dict[str, Any] | None = None
    # For the lineage of what it writes. Its start and end are by the clock that dates the files.
    revision: int | None = None
    environment_hash: str | None = None
    machine_times: list[float] | None = None
    is_cached: bool = False
    # Each outside "host:port" to which a connection was opened, or carried bytes, while it ran.
    hosts: list[str] = field(default_factory=list)
    is_replayed: bool = False


@dataclass
class Run:
    """One job of a workspace, such as running cells, an install or the gate."""

    number: int
    kind: RunKind
    actor: str
    created: float
    first_cell: str | None = None
    planned: int = 0
    status: RunStatus = "running"
    error: ErrorCode | None = None
    notes: list[str] = field(default_factory=list)
    # In words, the cells that it did not get to.
    not_run: str = ""
    # Further keys of its reply, for programs.
    facts: dict[str, Any] = field(default_factory=dict)
    executions: list[Execution] = field(default_factory=list)
    # For variants: what a later daemon needs in order to go on.
    request: dict[str, Any] = field(default_factory=dict)

    @property
    def id(self) -> str:
        return f"r{self.number}"

    @property
    def uses_kernel(self) -> bool:
        return self.kind in ("cells", "scratch", "open")

    @property
    def is_apart(self) -> bool:
        """Whether its code runs in clean rooms, so that its executions are not the notebook's."""
        return self.kind in ("gate", "variants")

    @property
    def finished(self) -> bool:
        return self.status not in UNFINISHED


@dataclass
class Input:
    """A file that was imported into a workspace, and where it came from."""

    path: str
    source: str
    source_signature: str
    sha256: str
    size: int
    copy_signature: str
    # None until its bytes are in the registry, as for a project's file that is only marked.
    uri: str | None = None
    # Otherwise `source` is an artifact's URI, or an object in a store.
    from_root: bool = True
    # It was copied along on a move out of the project, and nobody imported it by name.
    is_carried: bool = False
    # Copied in because a cell named it, and so writable. Only older stores have such inputs.
    automatic: bool = False


@dataclass(frozen=True)
class Event:
    """One entry of the event log."""

    id: int
    workspace: str | None
    time: float
    actor: str
    type: str
    data: dict[str, Any]


ApprovalKind = Literal["capability", "host", "budget", "question", "file", "secret", "no_sandbox"]


@dataclass
class Approval:
    """A request or a question that a person settles."""

    id: str
    fingerprint: str
    workspace: str | None
    actor: str
    kind: ApprovalKind
    summary: str
    details: dict[str, Any]
    created: float
    # One that is `replaced` by a longer request, or whose workspace has been closed, is not
    # listed, but can still be settled.
    state: Literal["pending", "replaced", "approved", "denied", "used"] = "pending"
    answer: str | None = None
    # Whose it is, if there is no workspace to say so.
    subject: str | None = None
    # It holds for every workspace of its root or, if it names none, of its subject.
    is_standing: bool = False
    settled: float | None = None
    # No agent has had the person's note yet. With a workspace, its news carry the note instead.
    has_untold_note: bool = False
    # The rest is for a question. These are the calls that asked it.
    request_ids: list[str] = field(default_factory=list)
    is_declined: bool = False
    # The answer came from a form in the agent's client, and so on that client's word.
    through_client: bool = False
    # The cell that records the decision, once it is written.
    cell: str | None = None


@dataclass
class Token:
    """An access token for one workspace, without its secret."""

    id: str
    workspace: str
    subject: str
    # None for the root that the server gives to this subject.
    root: str | None
    capabilities: list[str]
    created: float
    expires: float
    revoked: float | None = None


@dataclass(frozen=True)
class RequestRecord:
    """A call with a request id, kept so that a repeat gets the same answer."""

    id: int
    workspace: str | None
    connection: str
    fingerprint: str
    answer: str | None
