"""Colab's reasons for giving no machine, in plain words. Both control planes share them."""

from typing import Literal

from cellwright.errors import Refusal
from cellwright.runtimes.colab.specs import MachineSpec

Reason = Literal["not entitled", "none free", "too many", "no quota", "usage spent", "blocked"]
_REASONS: dict[Reason, str] = {
    "not entitled": "This account is not entitled to {spec} machines. Ask for another, such as "
    "colab:T4 or colab, or have a person buy compute units or a plan that includes it.",
    "none free": "Colab has no {spec} machine free just now. Try again later, or ask for another "
    "kind.",
    "too many": "This account has too many runtimes, or has met a passing limit. list_workspaces "
    "shows them: close a workspace, or attach to a runtime, or try again later.",
    "no quota": "This account has no quota left for {spec.kind} machines. Use another kind, wait "
    "for the quota to refill, or have a person buy compute units.",
    "usage spent": "This account has used up its quota of Colab time. Wait for it to refill, or "
    "have a person buy compute units. Colab's terms forbid changing accounts to get round that.",
    "blocked": "Google has blocked this account from Colab. Trying again does not help; a person "
    "can appeal at colab.research.google.com.",
}


class Declined(Refusal):
    """Colab refused the request, so it made no machine."""

    def __init__(self, message: str) -> None:
        super().__init__("runtime_unavailable", message)


class Unanswered(Refusal):
    """Google gave no usable answer, so the request may or may not have taken effect."""

    def __init__(self, cause: str) -> None:
        text = f"Google did not answer ({cause}). Check the connection, then try again."
        super().__init__("runtime_unavailable", text)


def declined(reason: Reason, spec: MachineSpec) -> Declined:
    return Declined(_REASONS[reason].format(spec=spec))
