"""Works out what a request means for a layer, and builds it beside the one that is in use."""

import hashlib
import secrets
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass

from packaging.requirements import Requirement
from packaging.version import InvalidVersion, Version

from cellwright.errors import Refusal
from cellwright.policy import allowlist
from cellwright.policy.allowlist import Objection
from cellwright.policy.requirements import (
    PROTECTED,
    Pin,
    admits,
    applying,
    dependency_closure,
    name_of,
)
from cellwright.policy.rules import Policy
from cellwright.runtimes.api.packages import (
    InstalledPackages,
    InstallerFailed,
    InstallOptions,
    Layer,
)
from cellwright.text import count, some


class PackageNotAllowed(Exception):
    """The policy objects to some of an install's packages."""

    def __init__(self, objections: Sequence[Objection]) -> None:
        self.objections = objections


@dataclass(frozen=True)
class InstallPlan:
    """What an install would change in the layer."""

    # The whole layer as it is to be.
    pins: Mapping[str, Pin]
    # The part of it that has to be fetched.
    fetched: Sequence[Pin]
    # What leaves the layer, as the base has the version that is wanted.
    uncovered: Sequence[str] = ()

    @property
    def changed(self) -> list[str]:
        return sorted([*(pin.name for pin in self.fetched), *self.uncovered])


def base_digest(inventory: InstalledPackages) -> str:
    """Hashes the base and platform, as pins are complete only where they were resolved."""
    base = f"{inventory.platform} {inventory.environment.base}"
    return hashlib.sha256(base.encode()).hexdigest()[:16]


def _with_valid_versions(inventory: InstalledPackages) -> dict[str, str]:
    """The base's valid versions. A resolver refuses the others, which Debian's may have."""
    versions = {}
    for name, distribution in inventory.base.items():
        with suppress(InvalidVersion):
            versions[name] = str(Version(distribution.version))
    return versions


@dataclass(eq=False)
class InstallPlanner:
    """Resolves requirements against what is installed and the policy, and builds the result."""

    layer: Layer
    options: InstallOptions
    policy: Policy
    inventory: InstalledPackages
    locked: Mapping[str, Pin]

    def __post_init__(self) -> None:
        inventory = self.inventory
        self._present = {name: pin for name, pin in self.locked.items() if name in inventory.layer}
        self._kept = _with_valid_versions(inventory) if self.layer.keeps_base else {}
        self.installed = {
            **inventory.base,
            **{name: inventory.layer[name] for name in self._present},
        }

    async def plan(self, requirements: Sequence[Requirement], upgrade: bool) -> InstallPlan:
        wanted = applying(requirements, self.inventory.markers)
        self._protect_the_kernel(wanted)
        self._protect_the_base(wanted)
        names = list(dict.fromkeys(map(name_of, wanted)))
        upgrades = [name for name in names if upgrade and name not in (*PROTECTED, *self._kept)]
        lacking = [name_of(r) for r in wanted if name_of(r) in upgrades or not self._has(r)]
        if not lacking:
            return InstallPlan(self._present, [])
        _refuse(allowlist.unlisted(self.policy, dict.fromkeys(lacking)))
        uncovered = [name_of(r) for r in wanted if not upgrade and self._only_base_has(r)]
        kept = {name: pin for name, pin in self._present.items() if name not in uncovered}
        self.options.progress(f"resolving {count(len(names), 'package')}")
        for pin in await self._resolve(wanted, upgrades, kept):
            if (in_base := self.inventory.base.get(pin.name)) and in_base.version == pin.version:
                kept.pop(pin.name, None)
            elif pin.name not in kept or kept[pin.name].version != pin.version:
                kept[pin.name] = pin
        return self.plan_exactly(kept)

    def plan_exactly(self, pins: Mapping[str, Pin]) -> InstallPlan:
        _refuse(allowlist.objections_to(self.policy, pins.values()))
        pins = {name: allowlist.with_operator_hashes(self.policy, pins[name]) for name in pins}
        fetched = [pin for name, pin in sorted(pins.items()) if pin != self._present.get(name)]
        if unhashed := [str(pin) for pin in fetched if not pin.sha256]:
            raise Refusal(
                "runtime_unavailable",
                f"The index gives no SHA-256 for {some(unhashed)}, so nothing was installed. Have "
                "a person give the hash in the policy's packages.allow, or use another index.",
            )
        return InstallPlan(pins, fetched, [name for name in self._present if name not in pins])

    def keeping_hashes(
        self, plan: InstallPlan, locked: Mapping[str, Pin], platform: str | None
    ) -> InstallPlan:
        """Keeps the locked hashes, if this is the platform that they were locked for."""
        if platform != self.inventory.platform:
            return plan
        return self.plan_exactly({name: locked.get(name, pin) for name, pin in plan.pins.items()})

    def _has(self, requirement: Requirement) -> bool:
        found = dependency_closure([requirement], self.installed, self.inventory.markers)
        versions = {name: self.installed[name].version for name in found.names}
        return found.is_met and not allowlist.wrong_versions(self.policy, versions)

    def _only_base_has(self, requirement: Requirement) -> bool:
        name = name_of(requirement)
        return (
            name in self._present
            and name in self.inventory.base
            and admits(requirement.specifier, self.inventory.base[name].version)
            and not admits(requirement.specifier, self._present[name].version)
        )

    def _protect_the_kernel(self, wanted: Sequence[Requirement]) -> None:
        for requirement in wanted:
            name = name_of(requirement)
            own = self.inventory.base.get(name) if name in PROTECTED else None
            if own and not admits(requirement.specifier, own.version):
                raise Refusal(
                    "invalid_input",
                    f"{name} is part of the kernel, and stays at {own.version}. Leave it out.",
                )

    def _protect_the_base(self, wanted: Sequence[Requirement]) -> None:
        for requirement in wanted:
            version = self._kept.get(name := name_of(requirement))
            if version and not admits(requirement.specifier, version):
                raise Refusal(
                    "invalid_input",
                    f"{name} is one of the notebook's own packages, and stays at {version}. Use "
                    "that version, or ask the person to install another.",
                )

    def _kernel_constraints(self) -> list[str]:
        """Pins the kernel's packages, and keeps their dependencies within supported versions."""
        base = self.inventory.base
        own = [name for name in PROTECTED if name in base]
        needs = [
            need for name in own for need in applying(base[name].needs, self.inventory.markers)
        ]
        return [f"{name}=={base[name].version}" for name in {*own, *self._kept}] + [
            f"{name}{need.specifier}"
            for need in needs
            if (name := name_of(need)) in base and admits(need.specifier, base[name].version)
        ]

    async def _resolve(
        self, wanted: Sequence[Requirement], upgrades: Sequence[str], kept: Mapping[str, Pin]
    ) -> list[Pin]:
        installed = {**self.inventory.base, **{name: self.inventory.layer[name] for name in kept}}

        async def resolve(constraints: list[str]) -> list[Pin]:
            constraints = [*constraints, *self._kernel_constraints()]
            texts = [str(requirement) for requirement in wanted]
            return await self.layer.resolve(self.options, texts, constraints, upgrades, installed)

        constraints = allowlist.constraints(self.policy)
        try:
            return await resolve(constraints)
        except InstallerFailed as failure:
            if constraints and failure.code == "invalid_input":
                # If it can be done without the policy's versions, then they are the cause.
                _refuse(allowlist.objections_to(self.policy, await resolve([])))
            raise

    async def build(self, plan: InstallPlan) -> str:
        """Builds the planned layer, and returns its generation."""
        generation = secrets.token_hex(6)
        kept = [name for name, pin in plan.pins.items() if pin not in plan.fetched]
        self.options.progress(f"installing {count(len(plan.fetched), 'package')}")
        try:
            await self.layer.build(self.options, generation, plan.fetched, kept)
        except InstallerFailed as failure:
            said = failure.message.lower().replace("_", "-")
            if "hash mismatch" in said or "do not match the hashes" in said:
                listed = (p for p in plan.fetched if allowlist.operator_hashes(self.policy, p.name))
                _refuse([allowlist.wrong_file(pin) for pin in listed if str(pin) in said])
            raise
        return generation


def _refuse(objections: Sequence[Objection]) -> None:
    if objections:
        raise PackageNotAllowed(objections)
