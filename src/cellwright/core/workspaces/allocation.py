"""Whether a caller may have another workspace, and the machine that it gets."""

from dataclasses import replace

from cellwright.core.access import runtime_policy
from cellwright.core.access.caller import Caller
from cellwright.core.access.permissions import account_need
from cellwright.core.machines.locations import identity_of, machine_request
from cellwright.core.project import kind
from cellwright.core.workspaces.index import OpenRequest
from cellwright.core.workspaces.move import Move
from cellwright.core.workspaces.services import Services
from cellwright.core.workspaces.workspace import Workspace
from cellwright.errors import Refusal
from cellwright.runtimes.api.machine import Machine
from cellwright.runtimes.registry import DEFAULT_RUNTIME
from cellwright.store.records import Manifest
from cellwright.text import count


def require_room(services: Services, caller: Caller) -> None:
    each, total = caller.settings.max_workspaces, caller.settings.max_workspaces_total
    live = [m for m in services.index.manifests.values() if m.status.is_open]
    if each and sum(m.subject == caller.subject for m in live) >= each:
        raise Refusal(
            "budget_exceeded",
            f"This server lets you have {count(each, 'workspace')} open. Close one with "
            "close_workspace, or have its operator raise max-workspaces.",
        )
    if total and len(live) >= total:
        raise Refusal(
            "runtime_unavailable",
            "This server has as many open workspaces as it may. Close one of yours, try "
            "later, or have its operator raise max-workspaces-total.",
        )


async def move_for(
    services: Services,
    caller: Caller,
    wanted: OpenRequest,
    workspace: Workspace,
    is_settled: bool,
) -> Move | None:
    """Works out the move that a request needs. A closed workspace always gets a new machine."""
    manifest = workspace.manifest
    present = manifest.runtime, manifest.account
    runtime = wanted.runtime or manifest.runtime
    if (runtime, wanted.account or manifest.account) == present and not is_settled:
        return None
    in_place = await _kind_on(services, caller, wanted, workspace, runtime)
    moved = replace(manifest, runtime=runtime, in_place=in_place)
    machine = await acquire(services, caller, moved, wanted.account)
    is_same = identity_of(machine, runtime) == present
    return None if is_same and not is_settled else Move(machine, runtime, in_place)


async def _kind_on(
    services: Services, caller: Caller, wanted: OpenRequest, workspace: Workspace, runtime: str
) -> bool:
    """Whether the workspace would work in the project on that runtime."""
    manifest, provider = workspace.manifest, services.providers.get(runtime)
    if not provider.project_support:
        stays = manifest.in_place and provider.is_always_in_place
        return stays if wanted.in_place is None else wanted.in_place
    if not manifest.returns_to_project or wanted.in_place is False:
        return manifest.in_place if wanted.in_place is None else wanted.in_place
    reason = workspace.project_transfer.why_not_copy_back(caller)
    if reason and wanted.in_place:
        raise Refusal(
            "denied",
            f"{manifest.name} cannot work in the project, as {reason}. Leave out in_place.",
        )
    if not (reason or wanted.in_place):
        reason = await kind.reason_against_project(caller, provider, services.store)
    manifest.why_private = reason
    return reason is None


async def acquire(
    services: Services,
    caller: Caller,
    manifest: Manifest,
    account: str | None,
    ready: Machine | None = None,
) -> Machine:
    provider = services.providers.get(manifest.runtime)
    if manifest.runtime != DEFAULT_RUNTIME:
        # Checked first, so that the provider asks for no sign-in that would be of no use.
        runtime_policy.require_provider(services.permissions, caller, manifest.runtime)
    charged = replace(
        manifest, account=account or manifest.account or services.index.account_of(caller)
    )
    request = machine_request(services.home, charged, caller.settings)
    machine = ready or await provider.acquire(request)
    if account and not (machine.remote and machine.remote.account):
        raise Refusal("invalid_input", "This runtime has no accounts. Leave out account.")
    stored, permissions = services.index.manifests.get(manifest.id), services.permissions
    asked = replace(manifest, runtime=identity_of(machine, manifest.runtime)[0])
    runtime_policy.require_runtime(permissions, caller, stored, asked.runtime, asked.in_place)
    if account not in (None, manifest.account, services.index.account_of(caller)):
        permissions.require(caller, stored, account_need("using", str(account)))
    if runtime_policy.insists_on_anything(caller.policy):
        await runtime_policy.require_guarantees(permissions, caller, asked, machine, not stored)
    return machine
