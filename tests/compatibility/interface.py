"""The public interface as lines, each of which a program may rely on.

`python -m compatibility.interface` adds today's lines to the snapshot, and never removes one.
"""

import argparse
import inspect
import json
import os
import tempfile
from pathlib import Path
from typing import get_args
from unittest.mock import patch

from support.harness import Site

import cellwright
from cellwright import limits, settings
from cellwright.cli.main import _parser
from cellwright.core.access import workspace_names
from cellwright.core.publishing.result import CheckName, Verdict
from cellwright.errors import ErrorCode
from cellwright.mcp.server import TOOLSETS
from cellwright.notebook.heuristics import Risk
from cellwright.policy.rules import Policy
from cellwright.runtimes import registry
from cellwright.store.records import RunStatus, Status
from cellwright.ui import application
from cellwright.web.options import parse_options

SNAPSHOT = Path(__file__).with_name("interface.txt")
_OLDER_VARIABLES = (
    *("COLAB_CLI_MCP_WORKSPACE", "MCP_ALLOWED_ROOT"),
    *("MCP_AUTH_TOKEN", "MCP_TRANSPORT"),
)
_WORDS = {
    "error": get_args(ErrorCode),
    "reply status": get_args(RunStatus),
    "workspace status": list(Status),
    "risk": get_args(Risk),
    "gate check": get_args(CheckName),
    "verdict": get_args(Verdict),
    "page": [route.path for route in application._ROUTES],
    "runtime": list(registry._BUILT_IN),
    "runtime option": [workspace_names.GATE_OPTION],
    "named policy": settings.parsing.NAMED_POLICIES,
}
_STATED_LIMITS = (
    *("CELL_SOURCE_BYTES", "CELLS", "NOTEBOOK_BYTES", "RUN_OUTPUT_BYTES", "REQUEST_BYTES"),
    *("QUEUED_RUNS", "POLICY_BYTES", "MAX_WAIT_SECONDS"),
    *("TAB_FILE_BYTES", "TAB_COPY_BACK_FILES", "TAB_OUTPUT_BYTES"),
)


def current(agent):
    parts = _tools(agent), _replies(agent), _commands(_parser()), _settings(), _policy(), _python()
    words = {f"{kind}: {word}" for kind, known in _WORDS.items() for word in known}
    return words.union(*parts)


def breaches(promised, offered):
    """What is gone, what is newly demanded of an existing call, and limits that are lower."""
    found = []
    for line in sorted(promised - offered):
        subject, _, fact = line.rpartition(": ")
        if fact.startswith("at least "):
            now = next(other for other in offered if other.startswith(f"{subject}: "))
            if int(now.split()[-1]) < int(fact.split()[-1]):
                found.append(f"Lowered: {line}")
        elif not fact.startswith("requires "):
            found.append(f"Gone: {line}")
    known = {line.rpartition(": ")[0] for line in promised}
    for line in sorted(offered - promised):
        subject, _, fact = line.rpartition(": ")
        if fact.startswith("requires ") and subject in known:
            found.append(f"New demand: {line}")
    return found


def _schema(subject, node, definitions):
    if "$ref" in node:
        yield from _schema(subject, definitions[node["$ref"].rpartition("/")[2]], definitions)
    for option in node.get("anyOf", ()):
        yield from _schema(subject, option, definitions)
    if node.get("type", "null") != "null":
        yield f"{subject}: {node['type']}"
    if isinstance(node.get("default"), str | int | float):
        yield f"{subject}: defaults to {json.dumps(node['default'])}"
    yield from (f"{subject}: may be {value}" for value in node.get("enum", ()))
    yield from (f"{subject}: requires {name}" for name in node.get("required", ()))
    for name, field in node.get("properties", {}).items():
        yield from _schema(f"{subject}.{name}", field, definitions)
    for key in ("items", "additionalProperties"):
        if isinstance(node.get(key), dict):
            yield from _schema(f"{subject}[]", node[key], definitions)


def _tools(agent):
    """A listing may leave out a detail to save room, as long as calls are read as before."""
    models = {tool.name: tool.arguments for tools in TOOLSETS.values() for tool in tools}
    for toolset, tools in TOOLSETS.items():
        yield from (f"toolset {toolset}: has {tool.name}" for tool in tools)
    for tool in agent.tools():
        for schema in (tool.input_schema, models[tool.name].model_json_schema()):
            yield from _schema(f"tool {tool.name}", schema, schema.get("$defs"))
    for resource in agent.portal.call(agent.client.list_resources).resources:
        yield f"resource: {resource.uri}"
    for template in agent.portal.call(agent.client.list_resource_templates).resource_templates:
        yield f"resource: {template.uri_template}"


def _keys(subject, value):
    if isinstance(value, list):
        for item in value:
            yield from _keys(f"{subject}[]", item)
    elif isinstance(value, dict):
        for key, item in value.items():
            yield f"{subject}: has {key}"
            if key in ("cells", "manifest", "workspaces", "artifacts", "lineage"):
                yield from _keys(f"{subject}.{key}", item)


def _replies(agent):
    """The keys that programs read, in the replies to a short job."""
    calls = {
        "open_workspace": {"workspace": "sample"},
        "edit_cells": {"edits": [{"op": "insert", "source": "1"}]},
        "run_code": {"code": "open('out.txt', 'w').close()"},
        "export_artifact": {"path": "out.txt"},
        "workspace_status": {},
        "list_workspaces": {},
        "list_accounts": {},
        "read_file": {"path": "missing"},
    }
    for tool, arguments in calls.items():
        yield from _keys(f"reply to {tool}", agent.finish(tool, **arguments).meta)
    yield from _keys("notebook resource", agent.resource("notebook://sample"))
    yield from _keys("environment resource", agent.resource("info://environment"))
    for command in (["list"], ["log", "sample", "--last", "1"], ["artifacts", "list", "sample"]):
        printed = json.loads(agent.site.command(*command, "--json").stdout)
        yield from _keys(f"output of {command[0]} --json", printed)


def _commands(parser, subject="cellwright", inherited=()):
    """A setting's flag is listed once, if every command has it."""
    flags = {flag for action in parser._actions for flag in action.option_strings}
    yield f"{subject}: exists"
    if all(f"--{name}" in flags for name in settings.DESCRIPTIONS):
        yield f"{subject}: takes the settings"
    yield from (f"{subject}: takes {flag}" for flag in flags - set(inherited))
    positions = [action for action in parser._actions if not action.option_strings]
    for action in parser._actions:
        name = f"argument {positions.index(action) + 1}" if action in positions else action.dest
        if isinstance(action, argparse._SubParsersAction):
            shared = ["-h", "--help", *(f"--{name}" for name in settings.DESCRIPTIONS)]
            for command, inner in action.choices.items():
                yield from _commands(inner, f"{subject} {command}", shared)
            continue
        if action in positions:
            yield f"{subject}: takes {name}"
        if action.required:
            yield f"{subject}: requires {name}"
        yield from (f"{subject}: {name} may be {choice}" for choice in action.choices or ())


def _settings():
    names = [*settings.DESCRIPTIONS, *settings.SERVING_DESCRIPTIONS]
    suffixes = [name.upper().replace("-", "_") for name in names]
    variables = [f"{ours}_{end}" for ours in ("CELLWRIGHT", "COLAB_CLI_MCP") for end in suffixes]
    with tempfile.TemporaryDirectory() as empty:
        for variable in (*variables, *_OLDER_VARIABLES):
            with patch.dict(os.environ, {variable: "1", "XDG_CONFIG_HOME": empty}, clear=True):
                yield from (
                    f"setting {name}: from {variable}" for name in settings.given_values({})
                )
    defaults = vars(settings.resolve({"root": "/"})) | vars(parse_options({"auth-token": "x" * 20}))
    for name in names:
        if isinstance(value := defaults.get(name.replace("-", "_")), str | int | float):
            yield f"setting {name}: defaults to {value}"


def _policy():
    schema = Policy.model_json_schema()
    for name, field in Policy.model_fields.items():
        if field.exclude:
            del schema["properties"][name]
    return _schema("policy", schema, schema["$defs"])


def _python():
    yield from (f"limit {name}: at least {getattr(limits, name)}" for name in _STATED_LIMITS)
    for name in cellwright.__all__:
        yield f"cellwright.{name}: exists"
        if callable(function := getattr(cellwright, name)):
            for place, parameter in enumerate(inspect.signature(function).parameters.values(), 1):
                yield f"cellwright.{name}: takes {parameter.name}"
                if parameter.kind is parameter.POSITIONAL_OR_KEYWORD:
                    yield f"cellwright.{name}: argument {place} is {parameter.name}"
                if parameter.default is parameter.empty:
                    yield f"cellwright.{name}: requires {parameter.name}"


def promised():
    return set(SNAPSHOT.read_text().splitlines())


def _extend_the_snapshot():
    with tempfile.TemporaryDirectory() as folder:
        site = Site(Path(folder, "home"), Path(folder, "project"))
        site.root.mkdir()
        try:
            offered = current(site.agent())
        finally:
            site.leave()
            site.command("shutdown")
    if found := breaches(promised(), offered):
        raise SystemExit("\n".join(found))
    SNAPSHOT.write_text("".join(f"{line}\n" for line in sorted(promised() | offered)))


if __name__ == "__main__":
    _extend_the_snapshot()
