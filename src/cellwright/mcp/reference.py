"""Prints docs/reference/tools.md from what a client is really offered: `make docs`."""

import json
from typing import Any

from cellwright.mcp import resources
from cellwright.mcp.calls import ToolSpec
from cellwright.mcp.server import TOOLSETS

_INTRODUCTION = """\
# Tool reference

```
run_code(code="1 + 1", workspace="sales", request_id="sum-1")
```

`make docs` generates this page from the server. [Replies](replies.md) describes what comes back.
These arguments mean the same wherever they appear:

| Argument | Meaning |
|---|---|
| `workspace` | The workspace's name. If left out: the one that this connection has used. With \
none, `run_code` creates one; with several, the call is refused with their names |
| `wait` | Seconds to wait before answering `running`: 25 by default, and 50 at most |
| `request_id` | Any key, to make a retry safe: a repeat gets the first answer and does nothing. \
A refused call does not use it up. From a new connection, name the workspace \
too. `text` is not compared, as it may be a password |
| `expected_revision` | The call is refused with `stale_revision` unless the notebook is at this \
revision |
"""
_SHARED = ("workspace", "wait", "request_id", "expected_revision")


def _rows(schema: dict[str, Any], prefix: str = "") -> list[str]:
    rows = []
    for name, field in schema["properties"].items():
        if name in _SHARED:
            continue
        items = field.get("items", {})
        kind = ", ".join(f"`{value}`" for value in field.get("enum", ())) or field["type"]
        notes = [
            "Required" if name in schema.get("required", ()) else "",
            field.get("description", ""),
            f"Default: `{json.dumps(field['default'])}`" if "default" in field else "",
        ]
        kind = f"list of {items['type']}s" if items else kind
        rows.append(f"| `{prefix}{name}` | {kind} | {'. '.join(filter(None, notes))} |")
        if "properties" in items:
            rows += _rows(items, f"{name}[].")
    return rows


def _section(tool: ToolSpec) -> list[str]:
    lines = [f"### `{tool.name}`", "", tool.description, ""]
    if rows := _rows(tool.schema):
        lines += ["| Argument | Type | Notes |", "|---|---|---|", *rows, ""]
    if shared := [f"`{name}`" for name in _SHARED if name in tool.schema["properties"]]:
        lines += [f"{'Also takes' if rows else 'Takes'} {', '.join(shared)}.", ""]
    return lines


def reference() -> str:
    lines = [_INTRODUCTION]
    for toolset, specs in TOOLSETS.items():
        lines += [f"## Toolset `{toolset}`", ""]
        lines += [line for spec in specs for line in _section(spec)]
    lines += ["## Resources", "", "| URI | Holds, as JSON |", "|---|---|"]
    lines += [f"| `{r.uri}` | {r.description} |" for r in resources.FIXED]
    lines += [f"| `{t.uri_template}` | {t.description} |" for t in resources.TEMPLATES]
    return "\n".join(lines)


if __name__ == "__main__":
    print(reference())
