"""Decides on each connection that a workspace's code asks for."""

import ipaddress
from dataclasses import dataclass
from urllib.parse import urlsplit

from cellwright.core.access.approvals import Approvals, how_to_approve
from cellwright.core.access.caller import Caller
from cellwright.core.access.permissions import Permissions
from cellwright.core.jobs.jobs import Jobs
from cellwright.errors import Refusal
from cellwright.policy.rules import Policy
from cellwright.runtimes.api.machine import Machine
from cellwright.runtimes.api.sandbox import EgressPolicy
from cellwright.store.records import Manifest

# For each verdict in each run, so that a loop over names cannot fill the store.
_MOST_EVENTS = 200
_MOST_NOTES = 5
_BLOCKED = "Blocked: "
_USE_THE_TOOL = "To add a package, call install_packages: it needs no network in the kernel."


@dataclass(frozen=True)
class _Destination:
    host: str
    port: int
    # The private address that the host resolved to, if any.
    address: str | None = None

    def __str__(self) -> str:
        named = f"[{self.host}]:{self.port}" if ":" in self.host else f"{self.host}:{self.port}"
        return f"{named} at the private address {self.address}" if self.address else named

    @property
    def details(self) -> dict[str, object]:
        behind = {"address": self.address} if self.address else {}
        return {"host": self.host, "port": self.port, **behind}


@dataclass(frozen=True)
class _Decision:
    rule: str
    # What to do next, if it is a refusal.
    advice: str | None = None


@dataclass(eq=False)
class NetworkGuard(EgressPolicy):
    """Allows, refuses or asks a person about each connection, and logs the decision."""

    manifest: Manifest
    jobs: Jobs
    approvals: Approvals
    permissions: Permissions

    def __post_init__(self) -> None:
        self._logged_in_run = 0
        self._logged: dict[str, set[tuple[str, str]]] = {}

    def watch(self, machine: Machine) -> None:
        """Called for each machine that the workspace takes, before anything runs on it."""
        if machine.sandbox:
            machine.sandbox.egress_policy = self

    def refusal_of(self, host: str, port: int) -> str | None:
        return self._refusal(_Destination(host, port))

    def refusal_of_address(self, host: str, port: int, address: str) -> str | None:
        if host == address or (host == "localhost" and ipaddress.ip_address(address).is_loopback):
            return None
        return self._refusal(_Destination(host, port, address))

    def note_refused_index(self) -> None:
        self._note(_USE_THE_TOOL)

    def _refusal(self, destination: _Destination) -> str | None:
        callers = self._callers()
        if not callers:
            return f"{_BLOCKED}{destination}, as no policy is in force. Run the code again."
        # The strictest policy decides, so that no request is made which another would overrule.
        caller = min(callers, key=lambda caller: _leniency(caller.policy, destination))
        try:
            decision = self._decide(caller, destination)
            self._log(caller, destination, decision)
        except Refusal as refusal:
            # What cannot be logged is not let through.
            decision = _Decision("store", refusal.message)
        if decision.advice is None:
            return None
        refused = f"{_BLOCKED}{destination}. {decision.advice}"
        self._note(refused)
        index = urlsplit(caller.policy.packages.index_url or "").hostname
        if "pypi" in destination.host or destination.host == index:
            self.note_refused_index()
        return refused

    def _callers(self) -> list[Caller]:
        jobs = self.jobs
        active = [job.caller for job in jobs.active.values() if job.caller]
        return active + ([jobs.latest_caller] if jobs.latest_caller else [])

    def _decide(self, caller: Caller, destination: _Destination) -> _Decision:
        policy = caller.policy
        if policy.network_profile == "FULL_NETWORK":
            return _Decision("network_profile")
        if policy.network_profile == "NO_NETWORK":
            return _Decision(
                "network_profile",
                "The network profile is NO_NETWORK. A person would have to change the policy, to "
                "ALLOWLIST with this host in network_allow.",
            )
        if _is_listed(policy, destination):
            return _Decision("network_allow")
        rule = "network_allow" if policy.network_profile == "ALLOWLIST" else "network_profile"
        if self.manifest.one_shot:
            # An approval is for one workspace, and the next command has another.
            return _Decision(
                rule,
                "To allow it, pass --policy with a file that has `network_profile: ALLOWLIST` and "
                f"lists {destination.address or destination.host}:{destination.port} under "
                "`network_allow`.",
            )
        try:
            approval = self.approvals.request(
                self.manifest.id,
                caller.actor,
                "host",
                f"connect to {destination}",
                destination.details,
            )
        except Refusal as refusal:
            return _Decision(rule, refusal.message)
        if approval.state == "approved":
            return _Decision(approval.id)
        if approval.state == "denied":
            return _Decision(approval.id, "A person has denied that. Do without it.")
        return _Decision(rule, f"{how_to_approve(approval)} Then run the code again.")

    def _log(self, caller: Caller, destination: _Destination, decision: _Decision) -> None:
        if self._logged_in_run != self.jobs.last_number:
            self._logged_in_run, self._logged = self.jobs.last_number, {}
        verdict = "denied" if decision.advice else "allowed"
        logged = self._logged.setdefault(verdict, set())
        entry = f"connect to {destination}", decision.rule
        if entry in logged or len(logged) > _MOST_EVENTS:
            return
        if len(logged) == _MOST_EVENTS:
            entry = "connect to further hosts, which are not logged until the next run", entry[1]
        self.permissions.log(caller, self.manifest, verdict, *entry)
        logged.add(entry)

    def _note(self, text: str) -> None:
        runs = [job.run for job in self.jobs.active.values()]
        for run in [run for run in runs if run.executions] or runs:
            is_full = sum(note.startswith(_BLOCKED) for note in run.notes) >= _MOST_NOTES
            cut = is_full and text.startswith(_BLOCKED) and text not in run.notes
            note = "More hosts were blocked; the event log has them." if cut else text
            if note not in run.notes:
                run.notes.append(note)


def _is_listed(policy: Policy, destination: _Destination) -> bool:
    return policy.lists_host(destination.address or destination.host, destination.port)


def _leniency(policy: Policy, destination: _Destination) -> tuple[bool, bool, bool]:
    profile = policy.network_profile
    return profile == "FULL_NETWORK", _is_listed(policy, destination), profile != "NO_NETWORK"
