"""The policy: what an operator allows. A rule that we cannot enforce stops the start."""

import re
from dataclasses import dataclass
from typing import Any

import yaml

from cellwright.errors import Refusal

_UNIT_SECONDS = {"": 1, "s": 1, "sec": 1, "m": 60, "min": 60, "h": 3600, "d": 86400}
_DURATION = re.compile(r"(\d{1,8}(?:\.\d+)?)\s*([a-z]*)")


@dataclass(frozen=True)
class Policy:
    name: str = "personal"
    max_cell_runtime: float = 30 * 60
    # Under `personal` the time above is only a default. A file that sets it makes it a ceiling.
    cells_may_ask_for_longer: bool = True
    workspace_ttl: float = 24 * 3600

    def cell_time_limit(self, asked: float | None) -> float:
        if asked is None:
            return self.max_cell_runtime
        if asked > self.max_cell_runtime and not self.cells_may_ask_for_longer:
            raise Refusal(
                "denied",
                f"The policy lets a cell run for {self.max_cell_runtime:g} s at most. "
                "Ask for less, or have a person raise execution.max_cell_runtime.",
            )
        return asked


def named_policy(name: str) -> Policy:
    if name == "personal":
        return Policy()
    if name == "strict":
        raise Refusal(
            "denied",
            "The policy `strict` needs a sandbox, and this version has none. Use `personal`, "
            "knowing that code then runs with your own rights.",
        )
    raise Refusal("invalid_input", f"There is no policy called {name!r}. Use `personal`.")


def parse_policy(content: bytes, name: str) -> Policy:
    try:
        # This loader builds only strings, lists and mappings, so `2.10` is never read as 2.1.
        document = yaml.load(content, Loader=_UniqueKeyLoader)
    except (yaml.YAMLError, RecursionError) as error:
        raise _invalid(name, f"it is not valid YAML. Mend it. {error}") from None
    if not document:
        raise _invalid(name, "it is empty. Write its rules, or use `personal`.")
    top = _section(name, "", document, {"extends", "workspace_ttl", "execution"})
    execution = _section(name, "execution.", top.get("execution"), {"max_cell_runtime"})
    base = named_policy(str(top.get("extends", "personal")).lower())
    return Policy(
        name=name,
        max_cell_runtime=_seconds(name, execution, "max_cell_runtime", base.max_cell_runtime),
        cells_may_ask_for_longer="max_cell_runtime" not in execution,
        workspace_ttl=_seconds(name, top, "workspace_ttl", base.workspace_ttl),
    )


class _UniqueKeyLoader(yaml.BaseLoader):
    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[Any, Any]:
        mapping = {str(k).lower(): v for k, v in super().construct_mapping(node, deep).items()}
        if len(mapping) < len(node.value):
            raise yaml.YAMLError(f"A key is given twice from line {node.start_mark.line + 1} on.")
        return mapping


def _section(name: str, prefix: str, value: object, known: set[str]) -> dict[str, Any]:
    if not value:
        return {}
    if not isinstance(value, dict):
        raise _invalid(name, f"write {prefix.rstrip('.') or 'it'} as `key: value` lines.")
    if unknown := sorted(value.keys() - known):
        raise _invalid(
            name,
            f"this version cannot enforce `{prefix}{unknown[0]}`. Remove it; "
            f"the keys there are {', '.join(sorted(known))}.",
        )
    return value


def _seconds(name: str, section: dict[str, Any], key: str, default: float) -> float:
    if key not in section:
        return default
    match = _DURATION.fullmatch(str(section[key]).strip().lower())
    if not match or match[2] not in _UNIT_SECONDS or float(match[1]) == 0:
        raise _invalid(name, f"`{key}` is not a duration. Write it like 600, 10m or 24h.")
    return float(match[1]) * _UNIT_SECONDS[match[2]]


def _invalid(name: str, reason: str) -> Refusal:
    return Refusal("invalid_input", f"The policy {name} cannot be used: {reason}")
