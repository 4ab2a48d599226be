"""Builds a policy from a name or a YAML file. Anything in doubt is refused, never loosened."""

from typing import Any

import yaml
from pydantic import ValidationError

from cellwright.errors import Refusal
from cellwright.policy.rules import Policy, Section, tightness
from cellwright.text import shorten

_STRICT = Policy.model_validate(
    {
        "extends": "strict",
        "sandbox": "required",
        "runtimes": [],
        "in_place": False,
        "network_profile": "NO_NETWORK",
        "packages": {"deny_unlisted": True},
        "execution": {"max_cell_runtime": "10m", "max_training_runs": 4},
        "budget": {
            "max_runtime": "2h",
            "max_cpu_seconds": 3600,
            "max_gpu_seconds": 1800,
            "max_memory_bytes": "8GiB",
            "max_disk_bytes": "10GiB",
            "max_cost": 5,
        },
    }
).model_copy(update={"name": "strict"})
_RUNS_CODE = ("cell.execute", "shell.execute")


def named_policy(name: str) -> Policy:
    return _STRICT if name == "strict" else Policy()


def parse_policy(content: bytes, name: str) -> Policy:
    try:
        document = yaml.load(content, Loader=_TextLoader)
    except (yaml.YAMLError, RecursionError) as error:
        raise _invalid(name, f"it is not valid YAML. Fix it. {_without_text(error)}") from None
    if not document:
        raise _invalid(name, "it is empty. Write its rules, or use `personal`.")
    try:
        given = Policy.model_validate(document)
    except ValidationError as error:
        raise _invalid(name, _explain(error)) from None
    policy: Policy = _merged(named_policy(given.extends), given).model_copy(update={"name": name})
    if policy.capabilities is not None and "in_place" not in given.model_fields_set:
        # Work in the root would get round every limit on imports.
        policy = policy.model_copy(update={"in_place": False})
    if contradiction := _contradiction(policy, given):
        raise _invalid(name, contradiction)
    return policy


class _TextLoader(yaml.BaseLoader):
    """Builds only strings, lists and mappings."""

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[Any, Any]:
        mapping = super().construct_mapping(node, deep)
        if len(mapping) < len(node.value):
            raise yaml.YAMLError(f"A key is given twice from line {node.start_mark.line + 1} on.")
        return mapping

    def compose_node(self, parent: Any, index: Any) -> Any:
        # A few lines of aliases can stand for gigabytes.
        if self.check_event(yaml.AliasEvent):
            raise yaml.YAMLError("Aliases are not read: write the value out, or quote a leading *.")
        return super().compose_node(parent, index)


def _without_text(error: Exception) -> str:
    """Describes a YAML error without its line's text, as an index's URL may hold a password."""
    if isinstance(error, yaml.MarkedYAMLError) and error.problem_mark:
        return f"Line {error.problem_mark.line + 1}: {error.problem}."
    return str(error)


def _merged(base: Section, given: Section) -> Any:
    changes = {}
    for key in given.model_fields_set:
        value = getattr(given, key)
        changes[key] = _merged(getattr(base, key), value) if isinstance(value, Section) else value
    return base.model_copy(update=changes)


def _explain(error: ValidationError) -> str:
    problem = error.errors()[0]
    key = "".join(f"[{p + 1}]" if isinstance(p, int) else f".{p}" for p in problem["loc"])
    subject = f"`{shorten(key.lstrip('.'), 120)}`" if key else "it"
    context = problem.get("ctx", {})
    advice = {
        "value_error": context.get("error"),
        "literal_error": f"has to be {context.get('expected')}",
        "bool_parsing": "has to be true or false",
        "missing": "is missing. Add it",
        "dict_type": "has to be written as `key: value` lines",
    }
    return f"{subject} {advice.get(problem['type'], 'has to be a single value')}."


def _contradiction(policy: Policy, given: Policy) -> str | None:
    profile = policy.network_profile
    if policy.network_allow and profile != "ALLOWLIST":
        return f"`network_allow` has no effect under {profile}. Set network_profile: ALLOWLIST."
    if profile == "ALLOWLIST" and not policy.network_allow:
        return "ALLOWLIST needs hosts in `network_allow`. List them, or use PACKAGE_MIRROR_ONLY."
    is_meant = policy.is_strict or "network_profile" in given.model_fields_set
    if policy.sandbox == "none" and profile != "FULL_NETWORK" and is_meant:
        return (
            f"`sandbox: none` leaves nothing to enforce {profile}. Remove it, or set "
            "network_profile: FULL_NETWORK."
        )
    is_said = "deny_unlisted" in given.packages.model_fields_set
    if profile == "NO_NETWORK" and is_said and not policy.packages.deny_unlisted:
        return (
            "NO_NETWORK installs only listed packages, but `packages.deny_unlisted` is false. "
            "Remove that, or set network_profile: PACKAGE_MIRROR_ONLY."
        )
    for number, grant in enumerate(policy.capabilities or (), 1):
        limits, key = grant.limits, f"capabilities[{number}]"
        if (limits.network or limits.max_runtime) and grant.capability not in _RUNS_CODE:
            return f"`{key}.limits` can set only max_calls, as {grant.capability} runs no code."
        if limits.network and tightness(limits.network) < tightness(profile):
            return f"`{key}.limits.network` is wider than {profile}. Widen network_profile."
        if limits.network not in (None, profile) and profile == "FULL_NETWORK":
            return f"`{key}.limits.network` cannot narrow FULL_NETWORK. Use ALLOWLIST."
        if limits.network not in (None, "FULL_NETWORK") and policy.sandbox == "none":
            return f"`sandbox: none` leaves nothing to enforce `{key}.limits.network`. Remove one."
        if grant.capability == "shell.execute" and grant.risk in ("low", "medium"):
            return f"`{key}.risk` has to be high, as every shell command is. Or remove the grant."
        if grant.resource.path and not grant.capability.startswith(("file.", "artifact.")):
            return f"`{key}.resource.path` cannot confine {grant.capability}. Remove it."
    return None


def _invalid(name: str, reason: str) -> Refusal:
    return Refusal("invalid_input", f"The policy {name} cannot be used: {reason}")
