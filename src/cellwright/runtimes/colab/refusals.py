"""Colab's reasons for giving no machine, in plain words. Both control planes share them."""

from cellwright.errors import Refusal
from cellwright.runtimes.colab.specs import MachineSpec


class Declined(Refusal):
    """Colab has answered, so this request made no machine."""

    def __init__(self, message: str) -> None:
        super().__init__("runtime_unavailable", message)


class Unanswered(Refusal):
    """Nobody knows whether the request took effect."""

    def __init__(self, cause: str) -> None:
        text = f"Google did not answer ({cause}). Check the connection, then try again."
        super().__init__("runtime_unavailable", text)


def not_entitled(spec: MachineSpec) -> Declined:
    return Declined(
        f"This account is not entitled to {spec} machines. Ask for another, such as colab:T4 or "
        "colab, or have a person buy compute units or a plan that includes it."
    )


def none_free(spec: MachineSpec) -> Declined:
    return Declined(
        f"Colab has no {spec} machine free just now. Try again later, or ask for another kind."
    )


def too_many() -> Declined:
    return Declined(
        "This account has too many runtimes, or has met a passing limit. list_workspaces shows "
        "them: close a workspace, or attach to a runtime, or try again later."
    )


def no_quota_for(spec: MachineSpec) -> Declined:
    return Declined(
        f"This account has no quota left for {spec.kind} machines. Use another kind, wait for the "
        "quota to refill, or have a person buy compute units."
    )


def usage_spent() -> Declined:
    return Declined(
        "This account has used up its quota of Colab time. Wait for it to refill, or have a "
        "person buy compute units. Colab's terms forbid changing accounts to get round that."
    )


def blocked() -> Declined:
    return Declined(
        "Google has blocked this account from Colab. Trying again does not help; a person can "
        "appeal at colab.research.google.com."
    )
