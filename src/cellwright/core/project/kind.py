"""Chooses between work in the project and a private workspace, where the caller has not."""

import asyncio
import os
from fnmatch import fnmatchcase

from cellwright.core.access.caller import Caller
from cellwright.core.project import snapshots
from cellwright.policy.rules import tightness
from cellwright.runtimes.api.provider import Provider
from cellwright.runtimes.registry import DEFAULT_RUNTIME
from cellwright.store.store import Store


def policy_against_project(caller: Caller) -> str | None:
    """Why this caller's workspaces are private, whatever the machine can do."""
    policy, data_class = caller.policy, caller.policy.data.class_of_root
    rule = policy.data.rule_for(data_class)
    runs_here = rule.runtimes is None or any(
        fnmatchcase(DEFAULT_RUNTIME, p.lower()) for p in rule.runtimes
    )
    is_closed = tightness(policy.network_profile) >= tightness(rule.network)
    if caller.token:
        return "this token is for one workspace"
    if caller.settings.team_root:
        return "this is a team's server"
    if not policy.in_place:
        return "the policy does not allow work in the project"
    if not (runs_here and is_closed and rule.export == "allowed"):
        return f"the project holds {data_class} data"
    if not caller.settings.undo_size:
        return "undo-size is 0, so no change could be undone"
    return None


async def reason_against_project(caller: Caller, provider: Provider, store: Store) -> str | None:
    if reason := policy_against_project(caller):
        return reason
    root, data = str(caller.settings.root), caller.policy.data
    if marked := store.artifacts.class_marked_below(caller.subject, root):
        return f"the project holds {marked} data"
    assert provider.project_support
    support = await provider.project_support(caller.launch(".").confinement)
    if data.rule_for(data.class_of_root).network != "FULL_NETWORK" and not support.has_sandbox:
        return f"the project holds {data.class_of_root} data"
    if support.is_watched:
        return None
    if support.has_sandbox and not support.can_mask:
        return "with no file watcher, this sandbox cannot hide the project's secret files"
    try:
        but = (os.path.join(caller.settings.home, ""),)
        await asyncio.to_thread(snapshots.states_in, root, caller.settings.undo_size, but)
    except snapshots.ProjectTooLarge as measure:
        return f"with no file watcher, the project has to be copied for undo, and {measure}"
    return None


async def choose(
    caller: Caller, provider: Provider, store: Store, has_inputs: bool
) -> tuple[bool, str | None]:
    """Whether to work in the project and, if the caller may have expected that, why not."""
    if has_inputs or not provider.project_support:
        return provider.is_always_in_place, None
    reason = await reason_against_project(caller, provider, store)
    return reason is None, reason
