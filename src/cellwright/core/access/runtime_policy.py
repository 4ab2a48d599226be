"""Whether a policy lets code run on a workspace's machine, given what that can guarantee."""

import re
from fnmatch import fnmatchcase

from cellwright.core.access.caller import Caller
from cellwright.core.access.permissions import Permissions
from cellwright.policy.rules import Policy
from cellwright.runtimes.api.launch import Confinement
from cellwright.runtimes.api.machine import Machine
from cellwright.runtimes.api.sandbox import Guarantee
from cellwright.runtimes.registry import DEFAULT_RUNTIME
from cellwright.store.records import Manifest
from cellwright.text import some


def _wanted(policy: Policy) -> dict[Guarantee, tuple[str, bool]]:
    """Each guarantee that the policy asks for, with its key, and whether it insists."""
    budget, profile, strict = policy.budget, policy.network_profile, policy.is_strict
    required, subject = policy.sandbox == "required", budget.per_subject
    is_sandboxed, insists_on_files = policy.sandbox != "none", required or policy.keeps_apart
    limits_network = is_sandboxed and profile != "FULL_NETWORK"
    limits_cpu = budget.max_cpu_seconds or subject.max_cpu_seconds
    limits_gpu = {budget.max_gpu_seconds, subject.max_gpu_seconds} != {None}
    rules = {
        Guarantee.FILE_ISOLATION: ("sandbox", is_sandboxed, insists_on_files),
        Guarantee.NETWORK_ISOLATION: ("network_profile", limits_network, strict or required),
        Guarantee.NETWORK_ALLOWLIST: ("network_profile", profile == "ALLOWLIST", strict),
        Guarantee.MEMORY_LIMIT: ("budget.max_memory_bytes", budget.max_memory_bytes, strict),
        Guarantee.DISK_BUDGET: ("budget.max_disk_bytes", budget.max_disk_bytes, strict),
        Guarantee.CPU_BUDGET: ("budget.max_cpu_seconds", limits_cpu, strict),
        Guarantee.GPU_BUDGET: ("budget.max_gpu_seconds", limits_gpu, strict),
    }
    return {name: (key, insists) for name, (key, asks, insists) in rules.items() if asks}


def insists_on_anything(policy: Policy) -> bool:
    return policy.is_strict or policy.keeps_apart or policy.sandbox == "required"


def _lacking(policy: Policy, machine: Machine) -> dict[Guarantee, tuple[str, bool]]:
    return {k: v for k, v in _wanted(policy).items() if not machine.gives(k)}


def require_provider(permissions: Permissions, caller: Caller, runtime: str) -> None:
    """Checks a remote runtime's provider, before the runtime's full name is known."""
    permissions.require_granted(caller, "runtime.allocate")
    provider = re.split("[:+]", runtime.lower())[0].strip()
    patterns = caller.policy.runtimes or ()
    if not any(fnmatchcase(provider, re.split("[:+]", p.lower())[0]) for p in patterns):
        require_runtime(permissions, caller, None, runtime, in_place=False)


def require_runtime(
    permissions: Permissions,
    caller: Caller,
    manifest: Manifest | None,
    runtime: str,
    in_place: bool,
) -> None:
    policy = caller.policy
    if in_place and not policy.in_place:
        reason = (
            "The policy does not allow work in the root itself. Use inputs, in a new workspace."
        )
        raise permissions.denial(caller, manifest, "in_place", "in_place", reason)
    if policy.runtimes is not None:
        always = [DEFAULT_RUNTIME] if policy.is_strict else []
        allowed = list(dict.fromkeys([*always, *policy.runtimes]))
        if not any(fnmatchcase(runtime.lower(), pattern.lower()) for pattern in allowed):
            reason = f"The policy does not allow {runtime}. It allows: {some(allowed) or 'none'}."
            raise permissions.denial(caller, manifest, f"the runtime {runtime}", "runtimes", reason)


async def require_guarantees(
    permissions: Permissions,
    caller: Caller,
    manifest: Manifest,
    machine: Machine,
    is_new: bool = False,
) -> None:
    runtime = manifest.runtime
    if machine.sandbox:
        await machine.sandbox.confine(caller.launch("."), lambda phase: None)
    lacking = _lacking(caller.policy, machine)
    if missing := {name: key for name, (key, insists) in lacking.items() if insists}:
        keys = ", ".join(dict.fromkeys(missing.values()))
        advice = "Use another runtime"
        if machine.sandbox:
            doctor = "Fix that as `cellwright doctor` says"
            step = advice if machine.remote else doctor
            advice = f"The sandbox is {machine.sandbox.description}. {step}"
        reason = (
            f"The policy requires {', '.join(missing)}, which {runtime} cannot give. "
            f"{advice}, or have a person change {keys}."
        )
        logged = None if is_new else manifest
        raise permissions.denial(caller, logged, f"the runtime {runtime}", keys, reason)


def shortfall(policy: Policy, runtime: str, machine: Machine) -> str | None:
    """The guarantees that the policy prefers and the machine lacks, in words."""
    lacking = ", ".join(_lacking(policy, machine))
    sandbox = f" The sandbox is {machine.sandbox.description}." if machine.sandbox else ""
    if machine.remote or not machine.sandbox:
        return f"Not given on {runtime}: {lacking}.{sandbox}" if lacking else None
    if lacking or (machine.sandbox.is_fallback and policy.sandbox != "none"):
        absent = f" Not given: {lacking}." if lacking else ""
        return f"{sandbox}{absent} See `cellwright doctor`.".strip()
    return None


def require_tight_kernel(permissions: Permissions, caller: Caller, manifest: Manifest) -> None:
    """Refuses if the running kernel's sandbox is weaker than the caller's policy."""
    wanted = caller.launch(".").confinement
    given = Confinement(**manifest.confinement or {"sandbox": False, "open_network": True})

    def is_looser(have: int | None, want: int | None) -> bool:
        return want is not None and (have is None or have > want)

    if (
        (wanted.sandbox and not given.sandbox)
        or (wanted.sandbox and given.open_network and not wanted.open_network)
        or is_looser(given.memory_bytes, wanted.memory_bytes)
    ):
        reason = (
            "This kernel was started under a looser policy than yours. "
            'control_kernel(action="restart") starts one under yours; its variables are lost.'
        )
        raise permissions.denial(caller, manifest, "running code", "sandbox", reason)
