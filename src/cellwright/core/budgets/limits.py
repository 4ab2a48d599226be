"""What a budget allows, what has been spent of it, and how a person extends it."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

from cellwright import amounts
from cellwright.core.access.approvals import Approvals
from cellwright.core.access.caller import SYSTEM, Caller
from cellwright.errors import Refusal
from cellwright.policy.rules import Budget, ExecutionRules
from cellwright.store.records import Approval
from cellwright.store.spending import Ledger
from cellwright.text import duration, size


@dataclass(frozen=True)
class _Kind:
    words: str
    show: Callable[[float], str]
    read: Callable[[str], float]


# By their keys in a policy file.
METERS = {
    "max_runtime": _Kind("running time", duration, amounts.seconds),
    "max_cpu_seconds": _Kind("CPU time", duration, amounts.seconds),
    "max_gpu_seconds": _Kind("GPU time", duration, amounts.seconds),
    "max_cost": _Kind("cost", "{:.3g}".format, amounts.number),
    "max_training_runs": _Kind("expensive runs", "{:.0f}".format, amounts.whole_number),
    "max_memory_bytes": _Kind("memory", size, amounts.byte_count),
    "max_disk_bytes": _Kind("disk", size, amounts.byte_count),
}
_WARN_AT = 0.8
# These meters measure a current level. The others accumulate.
LEVELS = ("max_memory_bytes", "max_disk_bytes")


@dataclass(frozen=True)
class BudgetUsage:
    """How much of one budget is used."""

    meter: str
    # What the policy grants, and what a person has added to that.
    granted: float
    added: float
    used: float
    # The subject's period, if it is their budget and not the workspace's.
    period: float | None = None

    @property
    def limit(self) -> float:
        return self.granted + self.added

    @property
    def is_nearly_over(self) -> bool:
        return self.used > 0 and self.used - self.added >= _WARN_AT * self.granted

    @property
    def is_over(self) -> bool:
        return self.used > self.limit

    @property
    def name(self) -> str:
        kind = METERS[self.meter]
        return f"{kind.words} ({kind.show(self.limit)}{self.scope})"

    @property
    def scope(self) -> str:
        return f" in {duration(self.period)}, over all your workspaces" if self.period else ""

    @property
    def left(self) -> float:
        return max(self.limit - self.used, 0)

    @property
    def rule(self) -> str:
        if self.period:
            return f"budget.per_subject.{self.meter}"
        return f"{'execution' if self.meter == 'max_training_runs' else 'budget'}.{self.meter}"

    def __str__(self) -> str:
        return f"{METERS[self.meter].show(self.left)} left of {self.name}"


@dataclass(frozen=True)
class BudgetLimits:
    """A caller's budget, which holds for a workspace until another caller runs code there."""

    payer: str
    budget: Budget
    execution: ExecutionRules

    @classmethod
    def of(cls, caller: Caller) -> Self:
        return cls(caller.payer, caller.policy.budget, caller.policy.execution)

    def to_json(self) -> dict[str, Any]:
        sections = {"budget": self.budget, "execution": self.execution}
        return {
            "payer": self.payer,
            **{k: v.model_dump(exclude_none=True) for k, v in sections.items()},
        }

    @classmethod
    def from_json(cls, fields: dict[str, Any]) -> Self:
        budget = Budget.model_validate(fields["budget"])
        return cls(fields["payer"], budget, ExecutionRules.model_validate(fields["execution"]))

    def of_meter(self, meter: str) -> tuple[float | None, float | None]:
        """The meter's limit for a workspace, and its limit for the subject."""
        own = getattr(self.execution if meter == "max_training_runs" else self.budget, meter)
        if meter in LEVELS:
            return own, None
        subject = getattr(self.budget.per_subject, meter)
        return own, own if subject is None else subject

    @cached_property
    def meters(self) -> list[str]:
        return [meter for meter in METERS if self.of_meter(meter) != (None, None)]


class Budgets:
    """Reads usage from the ledger, and extends a budget when a person approves."""

    def __init__(self, ledger: Ledger, approvals: Approvals) -> None:
        self._ledger = ledger
        self._approvals = approvals
        approvals.on_settling.add(self._extend)

    def usage(
        self, limits: BudgetLimits, workspace: str | None, meter: str, more: float = 0
    ) -> BudgetUsage:
        """Usage against the workspace's budget or the subject's, whichever has less left."""
        (own, subject), period = limits.of_meter(meter), limits.budget.per_subject.period
        ledger, keys, usages = self._ledger, (_added_to(meter), meter), []
        if own is not None:
            added, used = (ledger.of_workspace(workspace, key) if workspace else 0 for key in keys)
            usages.append(_usage(meter, own, added, used, more))
        if subject is not None:
            added, used = (ledger.of_payer(limits.payer, key, period) for key in keys)
            usages.append(replace(_usage(meter, subject, added, used, more), period=period))
        return min(usages, key=lambda usage: round(usage.limit - usage.used, 6))

    def first_over(
        self, limits: BudgetLimits, workspace: str | None, meters: Iterable[str]
    ) -> BudgetUsage | None:
        usages = (self.usage(limits, workspace, m) for m in meters if m in limits.meters)
        return next((usage for usage in usages if usage.is_over), None)

    def ask_for_more(
        self, limits: BudgetLimits, workspace: str | None, over: BudgetUsage
    ) -> Approval:
        adds, kind = over.granted, METERS[over.meter]
        details = {"budget": over.meter, "adds": adds, "for": limits.payer, "rule": over.rule}
        summary = f"{kind.show(adds)} more of {kind.words}{over.scope}"
        return self._approvals.request(workspace, SYSTEM, "budget", summary, details, limits.payer)

    def _extend(self, approval: Approval) -> None:
        if approval.kind != "budget" or approval.state != "approved":
            return
        meter, amount = approval.details["budget"], approval.details["adds"]
        try:
            amount = METERS[meter].read(approval.answer) if approval.answer else amount
        except ValueError as error:
            raise Refusal("invalid_input", f"Say how much to add: {error}.") from None
        if not amount:
            raise Refusal("invalid_input", "That would add nothing. Say how much to add.")
        # More for a workspace is more for its subject too, but not the other way round.
        workspace = None if "per_subject" in approval.details["rule"] else approval.workspace
        self._ledger.add(approval.details["for"], workspace or "", _added_to(meter), amount)
        approval.summary = f"{METERS[meter].show(amount)} more of {METERS[meter].words}"
        approval.state = "used"


def _added_to(meter: str) -> str:
    """The ledger's key for what people have added to a budget."""
    return f"added:{meter}"


def _usage(meter: str, granted: float, added: float, used: float, more: float) -> BudgetUsage:
    # Stores of format 7 have extensions as negative use.
    return BudgetUsage(meter, granted, added - min(used, 0), max(used, 0) + more)


def spent(over: BudgetUsage, approval: Approval, to_free_disk: str) -> str:
    remedies = {
        "max_memory_bytes": " Restarting the kernel frees it.",
        "max_disk_bytes": f" {to_free_disk}",
        "max_training_runs": " Once it is interrupted, short cells run: report your best result.",
    }
    person = f"A person can extend it with `cellwright approve {approval.id}`."
    if approval.state == "denied":
        person = f"A person has declined to extend it ({approval.id})."
    return f"The budget for {over.name} is used up.{remedies.get(over.meter, '')} {person}"


def too_little(what: str, amount: float, usage: BudgetUsage, approval: Approval) -> str:
    return (
        f"{what} would take {METERS[usage.meter].show(amount)}, with {usage}. Ask for fewer, or "
        f"have a person extend it with `cellwright approve {approval.id}`."
    )
