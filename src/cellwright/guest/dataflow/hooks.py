"""IPython hooks that trace each cell, or load it from the cache, and report in the cell's reply.

They act on requests whose metadata has options, as core/execution/executor.py makes them.
"""

from __future__ import annotations

import ast
import errno
import json
import sys
import time
from typing import Any

from cellwright.guest.analysis import magics
from cellwright.guest.constants import TRACKING_KEY, WORKING_FOLDER
from cellwright.guest.dataflow import (
    cell_trace,
    clock_and_entropy,
    file_hashes,
    fingerprinter,
    kernel_state,
    packages,
    user_modules,
    widget_callback,
)
from cellwright.guest.dataflow.cache import cacheable, entries, settings_again
from cellwright.guest.dataflow.cell_trace import CellTracer
from cellwright.guest.dataflow.file_access import CannotKeepVersion
from cellwright.guest.dataflow.kernel_state import Version, hidden_values, versions
from cellwright.guest.dataflow.libraries import import_hook, library_state
from cellwright.guest.dataflow.source_cells import origins
from cellwright.guest.kernel import last_outcome, package_path, workspace_folder
from cellwright.guest.resources import setting_in_words

_shell: Any = None
_current: _Execution | None = None
_last: dict[str, Any] = {}


def install(shell: Any) -> None:
    global _shell
    _shell = shell
    kernel_state.begin(shell)
    # A spare kernel has time for this, and the first cell then need not wait for it.
    packages.look()
    shell.events.register("pre_run_cell", _before)
    shell.events.register("post_run_cell", _after)


def _locate_folder() -> None:
    file_hashes.begin(workspace_folder.top, package_path.folder)


def _before(info: Any) -> None:
    global _current
    options = _shell.kernel.get_parent("shell").get("metadata", {}).get(TRACKING_KEY)
    run = last_outcome.request_key()
    # A magic may run a cell within the cell.
    if options and not (_current and _current.run == run):
        _end(has_succeeded=False)
        _locate_folder()
        fingerprinter.key = fingerprinter.key or options["hash_key"].encode()
        origins.last_tracer = None
        _current = _Execution(run, info, options)
        _current.guarded(_current.begin)


def _after(result: Any) -> None:
    if _current and (result is None or result.info is _current.info):
        _end(has_succeeded=bool(result and result.success))
        _shell.payload_manager.write_payload({"source": TRACKING_KEY, "report": _last})


def _end(has_succeeded: bool) -> None:
    global _current, _last
    if execution := _current:
        _current = None
        execution.guarded(execution.end, has_succeeded)
        if execution.is_callback:
            widget_callback.clear_up()
        # A hit leaves no result in IPython's history.
        cell_trace.executions.append(execution.run if not execution.is_restoring else "restored")
        _last = {"run": execution.run, **execution.report, **_changes()}


def _changes() -> dict[str, Any]:
    hidden = {resource: version[:3] for resource, (_, version) in hidden_values.items()}
    irreversible = sorted(kernel_state.irreversible)
    return {
        "held": kernel_state.take_changes(),
        "hidden_values": hidden,
        "irreversible": irreversible,
    }


def _put_back(wanted: dict[str, Any]) -> None:
    for resource, version in wanted.items():
        is_in_library = resource.startswith("setting:") and resource != WORKING_FOLDER
        (library_state if is_in_library else kernel_state).put_back(resource, Version(*version))


def last() -> dict[str, Any]:
    """Returns the last execution's report, for when its reply was lost."""
    _end(has_succeeded=False)
    return _last


def look(options_json: str) -> dict[str, Any]:
    """Between executions: notices what has changed, and puts back what the options name."""
    options = json.loads(options_json)
    _end(has_succeeded=False)
    _locate_folder()
    if options["is_shared"]:
        kernel_state.notice_variables(list(versions))
    _put_back(options["put_back"])
    if options["ends_refresh"]:
        kernel_state.rebound()
        hidden_values.clear()
    packages.look()
    kernel_state.notice_files()
    for resource in options["files"]:
        kernel_state.as_it_is(resource)
    everything = {resource: version[:3] for resource, version in versions.items()}
    return {**_changes(), "held": everything}


class _Replacement:
    """An AST transformer that swaps in other code, while the history keeps the cell's source."""

    code = ""

    def visit(self, _: ast.AST) -> ast.AST:
        return ast.parse(self.code)


class _Execution:
    """One traced request, from before its code runs until after."""

    def __init__(self, run: str, info: Any, options: dict[str, Any]) -> None:
        self.run, self.info, self._options = run, info, options
        self.report: dict[str, Any] = {}
        self._tracer: CellTracer | None = None
        self._replacement: _Replacement | None = None
        self._hidden: list[str] = []
        self._began = time.monotonic()
        self.is_restoring = bool(options.get("restore") or options.get("replay"))
        self.is_callback = bool(options.get("widget_message"))

    def guarded(self, step: Any, *arguments: Any) -> None:
        """Runs a step so that its fault cannot fail the cell. A fault forgets all variables."""
        try:
            step(*arguments)
        except (Exception, KeyboardInterrupt) as error:
            self._tracer = None
            clock_and_entropy.stop()
            import_hook.listen(None)
            self.report.pop("trace", None)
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
        options, source = self._options, self.info.raw_cell
        body = magics.parse(source, _shell.transform_cell) or []
        if not cell_trace.executions:
            packages.note_loaded(user_modules.notice({}))
        kernel_state.notice_files_if_cheap()
        if options.get("is_shared"):
            kernel_state.notice_variables(name for name in list(versions) if name in source)
        if (setup := options.get("refresh")) is None:
            hidden_values.clear()
            library_state.undo_settings_of(options["by"])
        else:
            self._set_up(setup)
        # In a person's kernel, their own cells decide when a module is imported again.
        if setup is not None or not options.get("is_shared"):
            for name in user_modules.drop_outdated():
                library_state.forget_module(name)
        if message := options.get("widget_message"):
            widget_callback.prepare(message)
        self.report["before"] = kernel_state.take_changes()
        if entry := options.get("restore"):
            self._replace_with("")
            self._load_entry(entry, source, body)
        elif options.get("replay"):
            self._replace_with("")
            self._replay(source, body)
        else:
            tracer = CellTracer(self.run, options, source, body)
            try:
                tracer.begin()
                self._tracer = tracer
            except CannotKeepVersion as error:
                refusal = f"{error} is open for writing, and no version of it can be kept"
                self._replace_with(f"raise PermissionError({refusal!r})")

    def _set_up(self, setup: dict[str, Any]) -> None:
        """Makes the namespace what a clean run would have here, as far as this cell can tell."""
        _put_back(setup["put_back"])
        for name in setup["keep"]:
            if name in versions:
                hidden_values[name] = kernel_state.namespace[name], versions[name]
        self._hidden = [resource for resource in setup["hide"] if resource in versions]
        for resource in self._hidden:
            kernel_state.hide(resource)
        if self._hidden or setup["put_back"]:
            kernel_state.rebound()

    def _load_entry(self, entry: dict[str, Any], source: str, body: list[ast.stmt]) -> None:
        filename = _shell.compile.cache(source, _shell.execution_count, raw_code=source)
        try:
            trace = entries.load(entry, self.run, self._options["by"], body, filename)
            if trace and trace.get("set_again"):
                unset = settings_again.set_again(trace, self.run, self._options, source, body)
                if unset:
                    raise cacheable.NotCacheable(f"it changes {setting_in_words(unset)}")
        except Exception as error:
            is_ours = isinstance(error, cacheable.NotCacheable)
            reason = str(error) if is_ours else f"its entry did not load ({error!r})"
            self.report["unusable"] = reason
        else:
            self.report.update(trace=trace, is_hit=bool(trace))

    def _replay(self, source: str, body: list[ast.stmt]) -> None:
        # The daemon sends that module only once it is needed.
        module = sys.modules[__name__.replace(".hooks", ".source_cells.replay")]
        try:
            module.replay(self.run, self._options, source, body)
            self.report["is_hit"] = True
        except Exception as error:
            if isinstance(error, OSError) and error.errno in (errno.ENOSPC, errno.EDQUOT):
                # Asking the server instead would change the data for a passing cause.
                cause = "There is no room to replay its snapshot. Free some, then try again"
                self._replace_with(f"raise OSError({error.errno}, {cause!r})")
                return
            is_ours = isinstance(error, module.NotReplayed)
            self.report["unusable"] = str(error) if is_ours else f"its replay failed ({error!r})"

    def end(self, has_succeeded: bool) -> None:
        if self._replacement:
            _shell.ast_transformers.remove(self._replacement)
        try:
            if tracer := self._tracer:
                tracer.stop()
                sought, fallback = tracer.files.sought, tracer.files.fallback
                self.report.update(sought, refusals=fallback.refusals if fallback else [])
                tracer.conclude(has_succeeded)
                trace = tracer.trace()
                reads = {resource: version[:3] for resource, version in tracer.reads.items()}
                self.report["trace"] = {**trace, "reads": reads}
                self.report.update(origins.signs_of(tracer))
                origins.last_tracer = tracer if self._options["has_trace"] else None
                if has_succeeded and self._options.get("keep"):
                    self._save_entry(tracer, trace, self._options["keep"])
        finally:
            self._bring_back_hidden()

    def _save_entry(
        self, tracer: CellTracer, trace: dict[str, Any], options: dict[str, Any]
    ) -> None:
        if cacheable.is_worth_caching(tracer, options):
            left = options["time_limit"] - (time.monotonic() - self._began) - 1
            options = {**options, "seconds_left": left}
            try:
                self.report["entry"] = entries.save(tracer, trace, options)
            except (cacheable.NotCacheable, OSError) as reason:
                self.report["not_cacheable"] = str(reason)[:300]
                # Variants can do without a connection or a pool that no cell below uses.
                if unread := tracer.writes.keys() & options.get("unread", ()):
                    self._save_entry(tracer, trace, {**options, "unread": (), "left_out": unread})

    def _bring_back_hidden(self) -> None:
        for resource in self._hidden:
            if resource not in versions and resource not in kernel_state.namespace:
                kernel_state.put_back(resource, hidden_values[resource][1])
            elif resource not in self._options["refresh"]["keep"]:
                hidden_values.pop(resource, None)
        if self._hidden:
            kernel_state.rebound()
