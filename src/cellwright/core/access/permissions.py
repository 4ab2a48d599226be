"""Checks each action against the policy: capabilities, their limits, and approval."""

import posixpath
from dataclasses import dataclass, field, replace
from fnmatch import fnmatchcase
from functools import cache
from typing import Any

from cellwright.core.access.approvals import Approvals, how_to_approve
from cellwright.core.access.caller import Caller
from cellwright.errors import ErrorCode, Refusal
from cellwright.notebook.heuristics import Risk
from cellwright.policy.rules import Capability, Grant
from cellwright.store.records import Approval, Manifest
from cellwright.store.store import Store
from cellwright.text import shorten

_RISKS = ("low", "medium", "high")


class NeedsApproval(Refusal):
    """Raised when a call needs approval first. Once approved, the same call succeeds once."""

    def __init__(self, approval: Approval, message: str | None = None) -> None:
        usual = f"{approval.summary}: that needs approval. {how_to_approve(approval)}"
        super().__init__("denied", message or usual)
        self.approval = approval
        # The workspace that the call has opened on its way, and has to name when it is repeated.
        self.workspace: str | None = None


@dataclass(frozen=True)
class PermissionRequest:
    """One thing that an action wants to do, to be checked against the policy's grants."""

    capability: Capability
    # In words, for a person and the log.
    what: str
    # All that an approval shows, and so all that it covers.
    details: dict[str, Any] = field(default_factory=dict)
    paths: tuple[str, ...] = ()
    risk: Risk = "low"
    # The time limit that the caller asks for.
    seconds: float | None = None
    # Whether the operator has to approve it, whatever the grant says.
    needs_person: bool = False

    def __str__(self) -> str:
        return f"{self.capability}: {shorten(self.what, 200)}"


def account_need(verb: str, account: str) -> PermissionRequest:
    return PermissionRequest(
        "account.manage", f"{verb} {account}", {"action": verb, "account": account}
    )


class Permissions:
    """Checks requests against a caller's policy, counts calls, and logs each verdict."""

    def __init__(self, store: Store, approvals: Approvals) -> None:
        self._store = store
        self._approvals = approvals

    def require_granted(self, caller: Caller, *capabilities: Capability) -> None:
        """Refuses a capability that the policy never grants, before a workspace is known."""
        for capability in capabilities:
            if not caller.policy.is_granted(capability):
                reason = _not_granted(capability)
                raise self.denial(caller, None, capability, "capabilities", reason)

    def require(
        self, caller: Caller, manifest: Manifest | None, *needs: PermissionRequest
    ) -> Caller:
        """Permits all the needs or none. Returns the caller under the grants' limits."""
        policy = caller.policy
        if policy.capabilities is None:
            self.require_granted(caller, *(need.capability for need in needs))
            for need in needs:
                self.require_time(caller, manifest, need.seconds)
            asked = [need for need in needs if need.needs_person and not caller.is_operator]
            for approval in [self._approval(caller, manifest, need) for need in asked]:
                self._approvals.use(approval)
            return caller
        chosen = [(need, self._choose(caller, manifest, need)) for need in needs]
        counted = {number for _, number in chosen}
        if any(need.capability == "shell.execute" for need in needs):
            counted |= self._cell_limits_for_a_shell(caller, manifest)
        grants = policy.capabilities
        for number in counted:
            policy = policy.narrowed_by(grants[number].limits)
        narrowed = replace(caller, policy=policy)
        for need in needs:
            self.require_time(narrowed, manifest, need.seconds)
        approvals = [
            self._approval(caller, manifest, need)
            for need, n in chosen
            if (grants[n].approval and not caller.is_person)
            or (need.needs_person and not caller.is_operator)
        ]
        with self._store.transaction(durable=False):
            for approval in approvals:
                self._approvals.use(approval)
            for number in counted:
                if grants[number].limits.max_calls is not None:
                    meter = _meter(grants[number])
                    self._store.ledger.add(caller.payer, manifest.id if manifest else "", meter, 1)
            for need, number in chosen:
                self.log(caller, manifest, "allowed", str(need), f"capabilities[{number + 1}]")
        return narrowed

    def require_time(self, caller: Caller, manifest: Manifest | None, asked: float | None) -> None:
        try:
            caller.policy.cell_time_limit(asked)
        except Refusal as refusal:
            what, rule = f"a time limit of {asked:g} s", "execution.max_cell_runtime"
            raise self.denial(caller, manifest, what, rule, refusal.message) from None

    def require_in_scope(self, caller: Caller, manifest: Manifest, need: PermissionRequest) -> None:
        """Checks scope and counts no call: for unlimited actions, or before an error leaks."""
        if not self.is_in_scope(caller, manifest, need):
            self.require_granted(caller, need.capability)
            self._choose(caller, manifest, need)

    def is_in_scope(self, caller: Caller, manifest: Manifest, need: PermissionRequest) -> bool:
        """Whether a grant covers the need. Logs nothing, as pages ask again at every event."""
        if (grants := caller.policy.capabilities) is None:
            return caller.policy.is_granted(need.capability)
        return any(g.capability == need.capability and _covers(g, manifest, need) for g in grants)

    def allows_unasked(
        self, caller: Caller, manifest: Manifest | None, need: PermissionRequest
    ) -> bool:
        """Whether the need is granted with no approval or call limit, as optional work must be."""
        grants = caller.policy.capabilities
        return grants is None or any(
            grant.capability == need.capability
            and _covers(grant, manifest, need)
            and not grant.approval
            and grant.limits.max_calls is None
            for grant in grants
        )

    def _choose(self, caller: Caller, manifest: Manifest | None, need: PermissionRequest) -> int:
        """The index of the first grant that covers the need and has calls left. Else refuses."""
        code: ErrorCode = "denied"
        rule, reason = "capabilities", _not_granted(need.capability)
        for number, grant in enumerate(caller.policy.capabilities or ()):
            if grant.capability != need.capability:
                continue
            key = f"capabilities[{number + 1}]"
            if not _covers(grant, manifest, need):
                resource = grant.resource.model_dump(exclude_none=True).items()
                only = " and ".join(f"the {name} {pattern}" for name, pattern in resource)
                problem = f"{key}.resource", f"The policy grants {need.capability} only for {only}."
            elif grant.risk and _RISKS.index(need.risk) > _RISKS.index(grant.risk):
                problem = f"{key}.risk", _too_risky(need, grant)
            elif self._is_spent(caller, manifest, grant):
                code, rule, reason = "budget_exceeded", f"{key}.limits.max_calls", _spent(grant)
                continue
            else:
                return number
            if code == "denied":
                rule, reason = problem
        raise self.denial(caller, manifest, str(need), rule, reason, code)

    def _cell_limits_for_a_shell(self, caller: Caller, manifest: Manifest | None) -> set[int]:
        """The cell grant that a shell command also counts against, so it cannot bypass it."""
        need = PermissionRequest("cell.execute", "a shell command")
        grants = caller.policy.capabilities or ()
        applies = any(g.capability == need.capability and g.limits.model_fields_set for g in grants)
        return {self._choose(caller, manifest, need)} if applies else set()

    def _is_spent(self, caller: Caller, manifest: Manifest | None, grant: Grant) -> bool:
        if grant.limits.max_calls is None:
            return False
        ledger, meter = self._store.ledger, _meter(grant)
        recent = ledger.of_payer(caller.payer, meter, caller.policy.budget.per_subject.period)
        here = ledger.of_workspace(manifest.id, meter) if manifest else 0
        return max(recent, here) >= grant.limits.max_calls

    def _approval(
        self, caller: Caller, manifest: Manifest | None, need: PermissionRequest
    ) -> Approval:
        details = {"capability": need.capability, **need.details}
        summary = str(need)
        approval = self._approvals.request(
            manifest.id if manifest else None,
            caller.actor,
            "capability",
            summary,
            details,
            caller.payer,
            caller.subject,
        )
        if approval.state == "pending":
            raise NeedsApproval(approval)
        if approval.state == "denied":
            said = f" They said: {approval.answer}" if approval.answer else ""
            raise self.denial(
                caller, manifest, summary, approval.id, f"A person has denied that.{said}"
            )
        return approval

    def log(
        self, caller: Caller, manifest: Manifest | None, verdict: str, what: str, rule: str
    ) -> None:
        data = {"what": what, "rule": rule, "policy": caller.policy.name, "subject": caller.subject}
        with self._store.transaction(durable=False):
            self._store.events.append(
                manifest.id if manifest else None, caller.actor, f"policy.{verdict}", data
            )

    def denial(
        self,
        caller: Caller,
        manifest: Manifest | None,
        what: str,
        rule: str,
        reason: str,
        code: ErrorCode = "denied",
    ) -> Refusal:
        """Logs a denial and returns its Refusal. In a transaction, the log would roll back."""
        self.log(caller, manifest, "denied", what, rule)
        return Refusal(code, reason)


def _not_granted(capability: str) -> str:
    return f"The policy does not grant {capability}. Do without, or have a person add it."


def _too_risky(need: PermissionRequest, grant: Grant) -> str:
    return (
        f"This code has {need.risk} risk, and the policy grants {grant.risk} at most. Shell "
        "commands, installs and network use are high; writing files is medium."
    )


def _spent(grant: Grant) -> str:
    return (
        f"The {grant.limits.max_calls} calls that the policy grants for {grant.capability} are "
        "used up, and a new workspace does not reset that. Report what you have."
    )


@cache
def _meter(grant: Grant) -> str:
    """The ledger's key for a grant. Not its place in the list, which an edit would change."""
    return f"calls:{grant.model_dump_json(include={'capability', 'risk', 'resource', 'approval'})}"


def _covers(grant: Grant, manifest: Manifest | None, need: PermissionRequest) -> bool:
    resource = grant.resource
    if resource.path and not all(fnmatchcase(path, resource.path) for path in need.paths):
        return False
    if manifest is None:
        return not (resource.notebook or resource.workspace)
    name = posixpath.basename(manifest.notebook)
    spellings = (manifest.notebook, name, posixpath.splitext(name)[0])
    covers_notebook = any(fnmatchcase(text, resource.notebook or "*") for text in spellings)
    return covers_notebook and fnmatchcase(manifest.name, resource.workspace or "*")
