"""The checks `top_to_bottom` and `inputs_versioned`, and which other check a failure points to."""

import posixpath
import re
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from fnmatch import fnmatchcase

from cellwright.core.publishing.candidate import Candidate
from cellwright.core.publishing.clean_run import EarlyStop, RunOutcome
from cellwright.core.publishing.compare.outputs import texts_of
from cellwright.core.publishing.compare.table_files import dataset_of, without_random_name
from cellwright.core.publishing.result import CheckName, Finding, GateResult, quoted
from cellwright.errors import Refusal
from cellwright.folder import Entry, is_hidden
from cellwright.notebook.heuristics import shell_commands
from cellwright.notebook.ipynb import FileCell
from cellwright.notebook.snapshot import NO_SOURCE
from cellwright.notebook.terminal import plain
from cellwright.runtimes.api.files import Files

_NOT_THERE = re.compile(
    r"^(?!rm:|ls:)[\w/.-]+: (?:[^:\n]*[ '])?([^\s:']+)'?: No such file or dir", re.M
)
_STARTS_PYTHON = re.compile(r"\bpython[\d.]*\s|sys\.executable")
# As torch, CuPy, JAX and TensorFlow say it.
_GPU_IS_FULL = re.compile(
    r"OutOfMemoryError|(CUDA|HIP|MPS)\b.* out of memory|RESOURCE_EXHAUSTED|ResourceExhaustedError"
    r"|_STATUS_ALLOC_FAILED"
)
_FREE_THE_GPU = (
    "A workspace's own kernel may hold the GPU's memory. "
    'control_kernel(action="restart") frees it, and the results stay; then try again'
)
_TRACEBACK = re.compile(r"^Traceback \(most recent call last\):\n(?: .*\n)+([\w.]+)", re.M)
_QUOTED_PATH = re.compile(r"""['"](/[^'"]+)['"]""")


class UndeclaredFiles:
    """The files that existed when the results were recorded, and that a clean run lacks."""

    def __init__(self, places: Sequence[Files], outcome: RunOutcome) -> None:
        self._places = places
        self._outcome = outcome
        self._listings: dict[str, dict[str, Entry]] = {}

    async def listing(self, folder: str) -> dict[str, Entry]:
        if folder not in self._listings:
            found: dict[str, Entry] = {}
            above = await self.find(folder) if folder != "." else None
            for files in self._places if folder == "." or (above and above.kind != "file") else ():
                try:
                    found |= {entry.path: entry for entry in await files.entries(folder)}
                except Refusal as refusal:
                    if refusal.code.startswith("runtime"):
                        raise
            self._listings[folder] = found
        return self._listings[folder]

    async def find(self, path: str) -> Entry | None:
        if path.startswith(("/", "..")) or path in ("", "."):
            return None
        return (await self.listing(posixpath.dirname(path) or ".")).get(path)

    async def has(self, path: str) -> bool:
        """Whether the file is undeclared. One that the notebook makes, like a cache, is not."""
        outcome = self._outcome
        left = outcome.left.get(path)
        # SQLite leaves an empty file where it finds none.
        is_made = left is not None and (left.size > 0 or left.kind != "file" or not outcome.stop)
        if is_made or (left is None and outcome.access_log.cells_that("wrote", path)):
            return False
        return await self.find(path) is not None

    async def matching(self, pattern: str) -> list[str]:
        fixed = re.split(r"[*?\[]", pattern)[0]
        found, pending = [], [posixpath.dirname(fixed) or "."]
        while pending:
            for path, entry in (await self.listing(pending.pop())).items():
                if is_hidden(posixpath.basename(path)) or path.endswith((".ipynb", "__pycache__")):
                    continue
                is_deep = "**" in pattern
                if entry.kind == "folder" and (is_deep or path.count("/") < pattern.count("/")):
                    pending.append(path)
                elif fnmatchcase(path, pattern.replace("**/", "*")) and await self.has(path):
                    found.append(path)
        return found


@dataclass
class RunChecks:
    """Adds what one clean run shows to the result. `items` are the notebook's cells, with ids."""

    candidate: Candidate
    items: Sequence[FileCell]
    outcome: RunOutcome
    result: GateResult

    async def reads(self, undeclared: UndeclaredFiles, working: str) -> None:
        """Reports undeclared reads. Call after the comparison: weak signs need a difference."""
        log, stop, findings = self.outcome.access_log, self.outcome.stop, []
        in_project = self.candidate.in_project
        cells = [item.cell for item in self.candidate.notebook.cells]
        findings += [self._absolute(cell, path) for cell, path in log.of("outside")]
        for cell, path in log.of("working"):
            if (entry := await undeclared.find(path)) and entry.kind == "file":
                findings.append(self._absolute(cell, f"{working}/{path}"))
        troubled = self._blamed_in("no_hidden_state") | ({stop.cell} if stop else set())
        blamed = self._blamed_in("inputs_versioned")
        for cell, path in log.of("missed"):
            # It may be one that a cell would have written, had the run got that far.
            is_reached = not stop or cell == stop.cell
            # Libraries try such files as .git, and do without.
            is_sure = cell in troubled - blamed or not (in_project or is_hidden(path))
            if is_reached and is_sure and await undeclared.has(path):
                findings.append(self._undeclared(cell, path))
        inputs = {file.path for file in self.candidate.inputs}
        for cell, path in log.of("read"):
            # Only its name and size were there.
            is_placeholder = log.given.get(path, [False])[0] and path not in inputs
            if is_placeholder and cell not in blamed:
                findings.append(self._undeclared(cell, path))
        patterns = log.of("pattern")
        listers = troubled - {cell for cell, _ in patterns}
        patterns += [(c, posixpath.normpath(f"{p}/*")) for c, p in log.of("listed") if c in listers]
        # In the project, a listing shows all that it would there.
        for cell, pattern in [] if in_project else patterns:
            paths = await undeclared.matching(pattern)
            # The clean run has written the latest parts of a dataset too, under other names.
            latest = self.candidate.written_here
            paths = [p for p in paths if p not in latest or without_random_name(p) == p]
            findings += [self._undeclared(cell, path) for path in paths[:3]]
        for source in cells if not log.is_complete else ():
            if shell_commands(source.source):
                findings += self._missed_by_commands(source.id)
        order = {cell.id: number for number, cell in enumerate(cells)}
        findings.sort(key=lambda finding: order.get(finding.cell or "", 0))
        self.result.add("inputs_versioned", *findings)

    def connections(self, differing: Collection[str | None], uncompared: Collection[str]) -> None:
        """Reports the connections that a result needs, given the cells that differ from the record.

        Any other was refused and not missed, as a library's telemetry is.
        """
        log, stop = self.outcome.access_log, self.outcome.stop
        order = [item.cell.id for item in self.items]
        troubled = {*differing, *self._blamed_in("top_to_bottom"), stop and stop.cell}
        last = max((n for n, cell in enumerate(order) if cell in troubled), default=-1)
        refused = {cell for cell, _ in log.of("network")}
        notes = [note for note in log.of("network", "download") if note[0] in order[: last + 1]]
        for cell, host in log.of("download"):
            # A command fails in silence, and with no sandbox it may not have failed.
            if cell in uncompared or not (self.result.isolated or cell in refused):
                notes.append((cell, host))
        candidate = self.candidate
        for cell, host in notes:
            # A replay tries to make again what its snapshot lacks, and may fail at that.
            if cell in candidate.sources or cell in candidate.unreplayed:
                continue
            cause = f"It connects to {host}, and a clean run has no network"
            fix = "For a snapshot to replay, let it reach that host"
            if self.items[order.index(cell)].cell.has_tag(NO_SOURCE):
                fix = f"Remove its tag `{NO_SOURCE}`"
            message = f"{cause}. {fix}, and {candidate.how_to_run(cell)}."
            self.result.add("inputs_versioned", Finding(cell, message))

    def _missed_by_commands(self, cell: str) -> list[Finding]:
        """Finds missing files in a cell's output, for lack of a watcher. `!` fails no cell."""
        printed = self._printed_by(cell)
        paths = _NOT_THERE.findall(printed)[:3] if "No such file" in printed else []
        return [(self._absolute if p[0] == "/" else self._undeclared)(cell, p) for p in paths]

    def inotify_reads(self, others: Sequence[RunOutcome]) -> None:
        """Reports opens seen by inotify in every run. A single one may be another program's."""
        for cell, path in self.outcome.access_log.of("opened_unseen"):
            if all(cell in other.access_log.cells_that("opened_unseen", path) for other in others):
                self.result.add("inputs_versioned", self._absolute(cell, path))

    def altered_inputs(self) -> None:
        """Reports edited inputs, if results differ or the run stopped. Call after comparing."""
        if "no_hidden_state" not in self.result.failed and not self.outcome.stop:
            return
        for path in sorted(self.candidate.altered_inputs - {e.path for e in self.outcome.written}):
            message = (
                f"It reads {path}, which has changed in the folder since it was registered. "
                "Make the change in a cell, or have the cells read a changed copy that you import."
            )
            for cell in self.outcome.access_log.cells_that("read", path)[:1]:
                self.result.add("inputs_versioned", Finding(cell, message))

    async def modules(self, project: UndeclaredFiles) -> None:
        log, stop, candidate = self.outcome.access_log, self.outcome.stop, self.candidate
        for cell, module in log.of("unlocked"):
            self._unlocked(cell, f"It imports {module}, which is no part of a locked package")
        for cell, module in log.of("foreign"):
            message = (
                f"A Python that it starts imports {module}, outside the lock. Start it as "
                "`python`, and install that package for the notebook."
            )
            self.result.add("packages_locked", Finding(cell, message))
        for cell, package in log.of("edited"):
            message = (
                f"It imports {package} has been edited since it was installed. Have it installed "
                f"again, keep the change in your own code, and {candidate.how_to_rerun}."
            )
            self.result.add("packages_locked", Finding(cell, message))
        for cell, package in log.of("copied"):
            message = (
                f"It imports a copy of {package}, which no index has. Have it installed as "
                "editable (`pip install -e`), so that its files become inputs."
            )
            self.result.add("packages_locked", Finding(cell, message))
        # A private workspace can import the project's editable package; a clean run only inputs.
        if stop and stop.exception == "ModuleNotFoundError" and candidate.expected is None:
            for cell, path in [] if candidate.in_project else log.of("missed"):
                if cell == stop.cell and path.endswith(".py") and await project.has(path):
                    module = path.removesuffix("/__init__.py")
                    self.result.add("inputs_versioned", self._undeclared(cell, module))

    def swallowed_errors(self) -> None:
        """Reports exceptions that `%run`, `%%capture` or `!python` kept from failing a cell."""
        raised = dict(self.outcome.access_log.of("raised"))
        for cell in (item.cell for item in self.items):
            if cell.id not in self.outcome.seconds or cell.has_tag("raises-exception"):
                continue
            if _STARTS_PYTHON.search("\n".join(shell_commands(cell.source))):
                for name in _TRACEBACK.findall(plain(self._printed_by(cell.id))):
                    raised[cell.id] = name
            if cell.id in raised:
                message = (
                    f"In a clean run, code that it starts raises {quoted(raised[cell.id])}, though "
                    "the cell goes on. Fix that, or tag the cell `raises-exception`."
                )
                self.result.add("top_to_bottom", Finding(cell.id, message))

    def ending(self, stop: EarlyStop) -> None:
        """Reports why the run stopped early. Call after `reads`, which may have found the cause."""
        add, cell, items = self.result.add, stop.cell, self.items
        if stop.exception is None:
            add("top_to_bottom", Finding(cell, stop.cause))
            return
        frames = stop.failure.frames if stop.failure else []
        line = next((f" on line {n}" for place, n, _ in frames if place in ("", cell) and n), "")
        said = f": {quoted(stop.cause, length=200)}" if stop.cause else ""
        fix = "Fix it, or what it depends on"
        if stop.exception == "StdinNotImplementedError":
            fix = "Nobody answers in a clean run, so put the value in the code or in an input"
        elif _GPU_IS_FULL.search(f"{stop.exception}: {stop.cause[:500]}"):
            fix = _FREE_THE_GPU
        message = f"In a clean run it raises {stop.exception}{line}{said}. {fix}."
        add("top_to_bottom", Finding(cell, message))
        lacks_the_lock = None in self._blamed_in("packages_locked")
        if cell in self._blamed_in("inputs_versioned") or lacks_the_lock or fix is _FREE_THE_GPU:
            return
        index = next(number for number, item in enumerate(items) if item.cell.id == cell)
        name = re.search(r"'([\w.]+)'", stop.cause)
        absolute = _QUOTED_PATH.findall(stop.cause) if "file" in stop.cause.lower() else []
        absolute = [path for path in absolute if "clean-room/" not in path]
        if stop.exception == "ModuleNotFoundError":
            module = name[1] if name else "a module"
            self._unlocked(cell, f"It imports {module}, which the lock does not have")
        elif stop.exception == "NameError" and name:
            add("no_hidden_state", Finding(cell, _undefined(name[1], items[index + 1 :])))
        elif absolute:
            add("inputs_versioned", self._absolute(cell, absolute[0]))
        elif stop.exception == "FileNotFoundError":
            where = "in the project" if self.candidate.in_project else "an input"
            cause = f"It needs a file that is not {where}{said}"
            add("inputs_versioned", Finding(cell, f"{cause}. Add it, or write it in a cell above."))
        elif stop.exception != "StdinNotImplementedError" and had_passed(
            self.candidate, items[index]
        ):
            message = (
                "It ran without an error when it was recorded, so it depends on something that the "
                f"cells above it do not make. Add that, then {self.candidate.how_to_rerun}."
            )
            add("no_hidden_state", Finding(cell, message))

    def _blamed_in(self, check: CheckName) -> set[str | None]:
        return {finding.cell for finding in self.result.findings[check]}

    def _printed_by(self, cell: str) -> str:
        texts = texts_of(self.outcome.outputs.of(cell))
        return "\n".join(texts.get((0, name), "") for name in ("stdout", "stderr"))

    def _undeclared(self, cell: str, path: str) -> Finding:
        what = f"It looks for {path}, which is not an input"
        how = self.candidate.how_to_import(path)
        if self.candidate.expected is not None:
            return Finding(cell, f"{what} of the bundle. Have it published again.")
        part, written = without_random_name(path), self.outcome.access_log.of("wrote")
        for writer, new in written if part != path else ():
            if without_random_name(new) == part:
                return Finding(cell, self.candidate.earlier_parts(cell, writer, dataset_of(path)))
        if not self.candidate.in_project:
            own = "" if self.candidate.is_command else "remove the workspace's own, if any, and "
            fix = f"Write it in a cell above or, if the project has it, {own}{how}"
            return Finding(cell, f"{what}. {fix}.")
        if ".git" in path.split("/"):
            what = "It uses git's own files, which no bundle holds"
            return Finding(cell, f"{what}. Leave that out of the cell: the receipt has the commit.")
        copy = "If it lies in an environment, which no bundle holds, read a copy from elsewhere"
        return Finding(cell, f"{what}. Write it in a cell above, or {how}. {copy}.")

    def _absolute(self, cell: str, path: str) -> Finding:
        where = "the project" if self.candidate.in_project else "the inputs"
        fix = f"Read it by a relative path from {where}, or write it in a cell"
        return Finding(cell, f"It uses {path}, an absolute path that another machine lacks. {fix}.")

    def _unlocked(self, cell: str, cause: str) -> None:
        is_command, in_project = self.candidate.is_command, self.candidate.in_project
        install = "a pinned `%pip install` in a cell" if is_command else "install_packages"
        own = "keep it in the project" if in_project else "make it an input"
        message = (
            f"{cause}. Add its package with {install} or, if it is your own file, {own}, and give "
            "sys.path its folder by a relative path."
        )
        self.result.add("packages_locked", Finding(cell, message))


def had_passed(candidate: Candidate, item: FileCell) -> bool:
    """Whether the cell ran with no error when it was recorded."""
    has_run = item.cell.id in candidate.ran_here or item.cell.execution_count is not None
    return has_run and all(output.get("output_type") != "error" for output in item.outputs)


def unseen_read(candidate: Candidate, cell: str) -> Finding:
    return Finding(
        cell,
        "Its result differs with only the files that it was seen to read, and with no file watcher "
        f"a program's reads can go unseen. For each file that it needs, "
        f"{candidate.how_to_import('FILE')}.",
    )


def _undefined(name: str, below: Sequence[FileCell]) -> str:
    word = re.escape(name)
    defines = re.compile(rf"^\s*{word}\s*=[^=]|\b(?:def|class|import|as) +{word}\b", re.M)
    if later := next((item.cell.id for item in below if defines.search(item.cell.source)), None):
        return f"It uses {name}, which only {later} defines, further down. Move {later} above it."
    return (
        f"It uses {name}, which no cell above it defines; a deleted cell or scratch code may have. "
        "Define it in a cell above."
    )
