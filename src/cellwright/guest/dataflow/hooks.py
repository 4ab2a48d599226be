"""Watches each execution that the daemon asks it to, and reports in that request's reply.

The request's metadata has the terms, as core/execution/dataflow.py makes them.
"""

from __future__ import annotations

import ast
import json
import time
from typing import Any

from cellwright.guest.analysis import magics
from cellwright.guest.constants import TRACKING_KEY
from cellwright.guest.dataflow import (
    cell_trace,
    file_access,
    file_hashes,
    kernel_state,
    user_modules,
)
from cellwright.guest.dataflow.cache import entries
from cellwright.guest.kernel import last_outcome, package_path, workspace_folder

_shell: Any = None
_present: _Execution | None = None
_last: dict[str, Any] = {}


def install(shell: Any) -> None:
    global _shell
    _shell = shell
    kernel_state.begin(shell)
    shell.events.register("pre_run_cell", _before)
    shell.events.register("post_run_cell", _after)


def _find_the_folder() -> None:
    file_hashes.begin(workspace_folder.top, package_path.folder)


def _before(info: Any) -> None:
    global _present
    terms = _shell.kernel.get_parent("shell").get("metadata", {}).get(TRACKING_KEY)
    run = last_outcome.request_key()
    # A magic may run a cell within the cell.
    if terms and not (_present and _present.run == run):
        _end(has_succeeded=False)
        _find_the_folder()
        _present = _Execution(run, info, terms)
        _present.guarded(_present.begin)


def _after(result: Any) -> None:
    if _present and (result is None or result.info is _present.info):
        _end(has_succeeded=bool(result and result.success))
        _shell.payload_manager.write_payload({"source": TRACKING_KEY, "report": _last})


def _end(has_succeeded: bool) -> None:
    global _present, _last
    if execution := _present:
        _present = None
        execution.guarded(execution.end, has_succeeded)
        _last = {"run": execution.run, **execution.report, **_changes()}


def _changes() -> dict[str, Any]:
    shelved = {thing: version[:3] for thing, (_, version) in kernel_state.shelf.items()}
    return {"held": kernel_state.untold(), "shelf": shelved}


def last() -> dict[str, Any]:
    """For a reply that was lost."""
    _end(has_succeeded=False)
    return _last


def look(terms_json: str) -> dict[str, Any]:
    """Between executions: notices what has changed, and puts back what the terms name."""
    terms = json.loads(terms_json)
    _end(has_succeeded=False)
    _find_the_folder()
    if terms["is_shared"]:
        kernel_state.notice_variables(list(kernel_state.held))
    for thing, version in terms["put_back"].items():
        kernel_state.put_back(thing, kernel_state.Held(*version))
    if terms["ends_refresh"]:
        kernel_state.rebound()
        kernel_state.shelf.clear()
    kernel_state.notice_files()
    for thing in terms["files"]:
        kernel_state.file_as_found(thing, file_hashes.stamp_of(thing))
    everything = {thing: version[:3] for thing, version in kernel_state.held.items()}
    return {**_changes(), "held": everything}


class _Replacement:
    """An AST transformer by which a cell keeps its place in the history, and runs other code."""

    code = ""

    def visit(self, _: ast.AST) -> ast.AST:
        return ast.parse(self.code)


class _Execution:
    def __init__(self, run: str, info: Any, terms: dict[str, Any]) -> None:
        self.run, self.info, self._terms = run, info, terms
        self.report: dict[str, Any] = {}
        self._seen: cell_trace.Observation | None = None
        self._replacement: _Replacement | None = None
        self._hidden: list[str] = []
        self._began = time.monotonic()

    def guarded(self, step: Any, *arguments: Any) -> None:
        """A fault here must not become the cell's. All is then of unknown origin, so in doubt."""
        try:
            step(*arguments)
        except (Exception, KeyboardInterrupt) as error:
            self._seen = None
            self.report.pop("account", None)
            self.report["fault"] = repr(error)[:300]
            kernel_state.forget_variables()
            if isinstance(error, KeyboardInterrupt) and step == self.begin:
                self._replace_with("raise KeyboardInterrupt")

    def _replace_with(self, code: str) -> None:
        if self._replacement is None:
            self._replacement = _Replacement()
            _shell.ast_transformers.append(self._replacement)
        self._replacement.code = code

    def begin(self) -> None:
        terms, source = self._terms, self.info.raw_cell
        body = magics.parse(source, _shell.transform_cell) or []
        kernel_state.glance_at_files()
        if terms.get("is_shared"):
            kernel_state.notice_variables(
                name for name in list(kernel_state.held) if name in source
            )
        if (setup := terms.get("refresh")) is None:
            kernel_state.shelf.clear()
        else:
            self._set_up(setup)
        # In a person's kernel, their own cells decide when a module is imported again.
        if setup is not None or not terms.get("is_shared"):
            user_modules.drop_outdated()
        self.report["before"] = kernel_state.untold()
        if entry := terms.get("restore"):
            self._replace_with("")
            self._restore(entry, source, body)
        else:
            seen = cell_trace.Observation(self.run, terms, source, body)
            try:
                seen.begin()
                self._seen = seen
            except file_access.CannotKeep as error:
                refusal = f"{error} is open for writing, and no version of it can be kept"
                self._replace_with(f"raise PermissionError({refusal!r})")

    def _set_up(self, setup: dict[str, Any]) -> None:
        """Makes the namespace what a clean run would have here, as far as this cell can tell."""
        for thing, version in setup["put_back"].items():
            kernel_state.put_back(thing, kernel_state.Held(*version))
        for name in setup["keep"]:
            if name in kernel_state.held:
                kernel_state.shelf[name] = kernel_state.namespace[name], kernel_state.held[name]
        self._hidden = [thing for thing in setup["hide"] if thing in kernel_state.held]
        for thing in self._hidden:
            kernel_state.shelve(thing)
        if self._hidden or setup["put_back"]:
            kernel_state.rebound()

    def _restore(self, entry: dict[str, Any], source: str, body: list[ast.stmt]) -> None:
        filename = _shell.compile.cache(source, _shell.execution_count, raw_code=source)
        try:
            account = entries.load(entry, self.run, self._terms["by"], body, filename)
        except Exception as error:
            is_ours = isinstance(error, entries.Unfit)
            self.report["unusable"] = (
                str(error) if is_ours else f"its entry did not load ({error!r})"
            )
        else:
            self.report.update(account=account, is_hit=bool(account))

    def end(self, has_succeeded: bool) -> None:
        if self._replacement:
            _shell.ast_transformers.remove(self._replacement)
        try:
            if seen := self._seen:
                seen.stop()
                self.report.update(seen.traffic.sought)
                self.report["refusals"] = seen.traffic.hooks.refusals if seen.traffic.hooks else []
                seen.conclude(has_succeeded)
                account = seen.account()
                reads = {thing: version[:3] for thing, version in seen.reads.items()}
                self.report["account"] = {**account, "reads": reads}
                if has_succeeded and self._terms.get("keep"):
                    self._keep(seen, account, self._terms["keep"])
        finally:
            self._bring_back_hidden()

    def _keep(
        self, seen: cell_trace.Observation, account: dict[str, Any], terms: dict[str, Any]
    ) -> None:
        if entries.is_worth_keeping(seen, terms["is_tagged"]):
            left = terms["time_limit"] - (time.monotonic() - self._began) - 1
            try:
                self.report["entry"] = entries.save(seen, account, {**terms, "seconds_left": left})
            except (entries.Unfit, OSError) as reason:
                self.report["unfit"] = str(reason)[:300]

    def _bring_back_hidden(self) -> None:
        for thing in self._hidden:
            if thing not in kernel_state.held and thing not in kernel_state.namespace:
                kernel_state.put_back(thing, kernel_state.shelf[thing][1])
            elif thing not in self._terms["refresh"]["keep"]:
                kernel_state.shelf.pop(thing, None)
        if self._hidden:
            kernel_state.rebound()
