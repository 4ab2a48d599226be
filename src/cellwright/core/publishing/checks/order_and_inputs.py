"""The checks `top_to_bottom` and `inputs_versioned`, and which other check a failure points to."""

import posixpath
import re
from collections.abc import Sequence
from fnmatch import fnmatchcase

from cellwright.core.publishing.candidate import Candidate
from cellwright.core.publishing.clean_run import EarlyStop, RunOutcome
from cellwright.core.publishing.compare.outputs import texts_of
from cellwright.core.publishing.result import Finding, GateResult, quoted
from cellwright.errors import Refusal
from cellwright.folder import Entry, is_hidden
from cellwright.notebook.cell import Cell
from cellwright.notebook.heuristics import shell_commands
from cellwright.notebook.ipynb import FileCell
from cellwright.notebook.terminal import plain
from cellwright.runtimes.api.files import Files

_NOT_THERE = re.compile(
    r"^(?!rm:|ls:)[\w/.-]+: (?:[^:\n]*[ '])?([^\s:']+)'?: No such file or dir", re.M
)
_STARTS_PYTHON = re.compile(r"\bpython[\d.]*\s|sys\.executable")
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
        return self._listings.get(folder, {})

    async def find(self, path: str) -> Entry | None:
        if path.startswith(("/", "..")) or path in ("", "."):
            return None
        return (await self.listing(posixpath.dirname(path) or ".")).get(path)

    async def has(self, path: str) -> bool:
        """One that the notebook makes for itself, as it would a cache, is not undeclared."""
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


def _undeclared(candidate: Candidate, cell: str, path: str) -> Finding:
    what = f"It looks for {path}, which is not an input"
    if candidate.expected is not None:
        return Finding(cell, f"{what} of the bundle. Have it published again.")
    if ".git" in path.split("/") and candidate.in_project:
        message = (
            "It uses git's own files, which no bundle holds. Leave that out of the cell: the "
            "receipt has the commit."
        )
        return Finding(cell, message)
    if candidate.in_project:
        return Finding(
            cell, f"{what}. Write it in a cell above, or {candidate.how_to_import(path)}."
        )
    how = candidate.how_to_import(path)
    return Finding(cell, f"{what}. Write it in a cell above or, if the project has it, {how}.")


def _absolute(candidate: Candidate, cell: str, path: str) -> Finding:
    where = "the project" if candidate.in_project else "the inputs"
    return Finding(
        cell,
        f"It uses {path}, an absolute path that another machine lacks. Read it by a relative "
        f"path from {where}, or write it in a cell.",
    )


async def check_reads(
    result: GateResult,
    outcome: RunOutcome,
    undeclared: UndeclaredFiles,
    working: str,
    candidate: Candidate,
) -> None:
    """Call after the comparison: weak signs count only if the results are not as recorded."""
    access_log, findings = outcome.access_log, []
    cells = [item.cell for item in candidate.notebook.cells]
    for cell, host in access_log.of("network"):
        where = (
            "of the project, and read that" if candidate.in_project else "and make that an input"
        )
        message = (
            f"It connects to {host}, and a clean run has no network. Save the download as a file "
            f"{where}."
        )
        findings.append(Finding(cell, message))
    findings += [_absolute(candidate, cell, path) for cell, path in access_log.of("outside")]
    for cell, path in access_log.of("working"):
        if (entry := await undeclared.find(path)) and entry.kind == "file":
            findings.append(_absolute(candidate, cell, f"{working}/{path}"))
    troubled = {finding.cell for finding in result.checks["no_hidden_state"].findings}
    troubled |= {outcome.stop.cell} if outcome.stop else set()
    blamed = {finding.cell for finding in result.checks["inputs_versioned"].findings}
    for cell, path in access_log.of("missed"):
        # It may be one that a cell would have written, had the run got that far.
        is_reached = not outcome.stop or cell == outcome.stop.cell
        # Libraries try such files as .git, and do without.
        is_sure = cell in troubled - blamed or not (candidate.in_project or is_hidden(path))
        if is_reached and is_sure and await undeclared.has(path):
            findings.append(_undeclared(candidate, cell, path))
    inputs = {file.path for file in candidate.inputs}
    for cell, path in access_log.of("read"):
        # Only its name and size were there.
        is_hole = access_log.given.get(path, [False])[0] and path not in inputs
        if is_hole and cell not in blamed:
            findings.append(_undeclared(candidate, cell, path))
    patterns = access_log.of("pattern")
    by_pattern = {cell for cell, _ in patterns}
    patterns += [
        (cell, posixpath.normpath(f"{path}/*"))
        for cell, path in access_log.of("listed")
        if cell in troubled - by_pattern
    ]
    # In the project, a listing shows all that it would there.
    for cell, pattern in [] if candidate.in_project else patterns:
        findings += [
            _undeclared(candidate, cell, path) for path in (await undeclared.matching(pattern))[:3]
        ]
    for source in cells if not access_log.is_complete else ():
        if shell_commands(source.source):
            findings += _missed_by_commands(candidate, source.id, outcome)
    order = {cell.id: number for number, cell in enumerate(cells)}
    result.add("inputs_versioned", *sorted(findings, key=lambda f: order.get(f.cell or "", 0)))


def unseen_read(candidate: Candidate, cell: str) -> Finding:
    return Finding(
        cell,
        "Its result differs with only the files that it was seen to read, and with no file watcher "
        f"a program's reads can go unseen. For each file that it needs, "
        f"{candidate.how_to_import('FILE')}.",
    )


async def check_modules(
    result: GateResult, outcome: RunOutcome, project: UndeclaredFiles, candidate: Candidate
) -> None:
    access_log, stop = outcome.access_log, outcome.stop
    for cell, module in access_log.of("unlocked"):
        message = (
            f"It imports {module}, which is no part of a locked package. {_to_lock(candidate)}"
        )
        result.add("packages_locked", Finding(cell, message))
    for cell, package in access_log.of("copied"):
        message = (
            f"It imports a copy of {package}, which no index has. Have it installed as editable "
            "(`pip install -e`), so that its files become inputs."
        )
        result.add("packages_locked", Finding(cell, message))
    # A private workspace can import the project's editable package, and a clean run only inputs.
    if stop and stop.exception == "ModuleNotFoundError" and candidate.expected is None:
        for cell, path in [] if candidate.in_project else access_log.of("missed"):
            if cell == stop.cell and path.endswith(".py") and await project.has(path):
                module = path.removesuffix("/__init__.py")
                result.add("inputs_versioned", _undeclared(candidate, cell, module))


def _to_lock(candidate: Candidate) -> str:
    install = "a pinned `%pip install` in a cell" if candidate.is_command else "install_packages"
    own = "keep it in the project" if candidate.in_project else "make it an input"
    return (
        f"Add its package with {install} or, if it is your own file, {own}, and give sys.path "
        "its folder by a relative path."
    )


def _printed_by(cell: str, outcome: RunOutcome) -> str:
    texts = texts_of(outcome.outputs.of(cell))
    return "\n".join(texts.get((0, name), "") for name in ("stdout", "stderr"))


def _missed_by_commands(candidate: Candidate, cell: str, outcome: RunOutcome) -> list[Finding]:
    """With no watcher to see it. A `!` line that fails does not fail its cell."""
    printed = _printed_by(cell, outcome)
    paths = _NOT_THERE.findall(printed)[:3] if "No such file" in printed else []
    return [
        (_absolute if path.startswith("/") else _undeclared)(candidate, cell, path)
        for path in paths
    ]


def check_altered_inputs(result: GateResult, outcome: RunOutcome, candidate: Candidate) -> None:
    """Call after the comparison. With results as recorded, the registered version passes."""
    access_log = outcome.access_log
    if result.checks["no_hidden_state"].passed and not outcome.stop:
        return
    for path in sorted(candidate.altered_inputs - {entry.path for entry in outcome.written}):
        message = (
            f"It reads {path}, which has changed in the folder since it was registered. Register "
            "the new version with import_artifact, or make the change in a cell."
        )
        readers = access_log.cells_that("read", path)[:1]
        result.add("inputs_versioned", *(Finding(cell, message) for cell in readers))


def check_inotify_reads(
    result: GateResult, outcomes: Sequence[RunOutcome], candidate: Candidate
) -> None:
    """Another program may have opened it just then, so it has to be logged in each run."""
    first, *others = (outcome.access_log for outcome in outcomes)
    for cell, path in first.of("overheard"):
        if all(cell in other.cells_that("overheard", path) for other in others):
            result.add("inputs_versioned", _absolute(candidate, cell, path))


def check_swallowed_errors(result: GateResult, outcome: RunOutcome, cells: Sequence[Cell]) -> None:
    """`%run`, `%%capture` and `!python` let a cell pass whose code has raised."""
    raised = dict(outcome.access_log.of("raised"))
    for cell in cells:
        if cell.id not in outcome.seconds or cell.has_tag("raises-exception"):
            continue
        if _STARTS_PYTHON.search("\n".join(shell_commands(cell.source))):
            for name in _TRACEBACK.findall(plain(_printed_by(cell.id, outcome))):
                raised[cell.id] = name
        if cell.id in raised:
            message = (
                f"In a clean run, code that it starts raises {quoted(raised[cell.id])}, though "
                "the cell goes on. Fix that, or tag the cell `raises-exception`."
            )
            result.add("top_to_bottom", Finding(cell.id, message))


def check_ending(
    result: GateResult, stop: EarlyStop, cells: Sequence[FileCell], candidate: Candidate
) -> None:
    """Call after `check_reads`, which may have found the cause already."""
    if stop.exception is None:
        result.add("top_to_bottom", Finding(stop.cell, stop.cause))
        return
    frames = stop.failure.frames if stop.failure else []
    line = next((f" on line {n}" for place, n, _ in frames if place in ("", stop.cell) and n), "")
    said = f": {quoted(stop.cause, length=200)}" if stop.cause else ""
    fix = "Fix it, or what it depends on"
    if stop.exception == "StdinNotImplementedError":
        fix = "Nobody answers in a clean run, so put the value in the code or in an input"
    message = f"In a clean run it raises {stop.exception}{line}{said}. {fix}."
    result.add("top_to_bottom", Finding(stop.cell, message))
    has_cause = any(f.cell == stop.cell for f in result.checks["inputs_versioned"].findings)
    lacks_the_lock = any(f.cell is None for f in result.checks["packages_locked"].findings)
    if has_cause or lacks_the_lock:
        return
    index = next(number for number, item in enumerate(cells) if item.cell.id == stop.cell)
    failed, name = cells[index], re.search(r"'([\w.]+)'", stop.cause)
    absolute = _QUOTED_PATH.findall(stop.cause) if "file" in stop.cause.lower() else []
    absolute = [path for path in absolute if "clean-room/" not in path]
    if stop.exception == "ModuleNotFoundError":
        module = name[1] if name else "a module"
        message = f"It imports {module}, which the lock does not have. {_to_lock(candidate)}"
        result.add("packages_locked", Finding(stop.cell, message))
    elif stop.exception == "NameError" and name:
        result.add("no_hidden_state", Finding(stop.cell, _undefined(name[1], cells[index + 1 :])))
    elif absolute:
        result.add("inputs_versioned", _absolute(candidate, stop.cell, absolute[0]))
    elif stop.exception == "FileNotFoundError":
        where = "in the project" if candidate.in_project else "an input"
        message = f"It needs a file that is not {where}{said}. Add it, or write it in a cell above."
        result.add("inputs_versioned", Finding(stop.cell, message))
    elif stop.exception != "StdinNotImplementedError" and _had_passed(failed, candidate):
        message = (
            "It ran without an error when it was recorded, so it depends on something that the "
            f"cells above it do not make. Add that, then {candidate.how_to_rerun}."
        )
        result.add("no_hidden_state", Finding(stop.cell, message))


def _had_passed(item: FileCell, candidate: Candidate) -> bool:
    has_run = item.cell.id in candidate.ran_here or item.cell.execution_count is not None
    return has_run and all(output.get("output_type") != "error" for output in item.outputs)


def _undefined(name: str, below: Sequence[FileCell]) -> str:
    word = re.escape(name)
    defines = re.compile(rf"^\s*{word}\s*=[^=]|\b(?:def|class|import|as) +{word}\b", re.M)
    if later := next((item.cell.id for item in below if defines.search(item.cell.source)), None):
        return f"It uses {name}, which only {later} defines, further down. Move {later} above it."
    return (
        f"It uses {name}, which no cell above it defines; a deleted cell or scratch code may have. "
        "Define it in a cell above."
    )
