"""The lock of a workspace's layer, and the record of its whole environment."""

import hashlib
import json
import sys
from collections.abc import Collection, Sequence
from typing import Any

from pydantic import BaseModel

from cellwright.policy.requirements import Pin
from cellwright.runtimes.api.packages import Environment, InstalledPackages
from cellwright.store.records import Manifest


class Lock(BaseModel):
    """The exact packages of a layer, from which it can be built again."""

    generation: str
    platform: str
    # A digest of the platform and the base environment that the pins were resolved for.
    ground: str
    pins: dict[str, Pin]
    # Pinned on an earlier machine. This one's base has them, but the next one's may not.
    in_base: dict[str, Pin] = {}
    # The locked packages could not be installed on the present machine.
    is_missing: bool = False
    # Pins whose dependencies are not all met, so that a resolver must leave those out.
    alone: list[str] = []
    # The install cell that we keep current.
    cell: str | None = None
    # The cells that name the pins, each with its source's hash. None in an earlier release's lock.
    cells: dict[str, str] | None = None

    def is_in(self, inventory: InstalledPackages) -> bool:
        return (self.generation, self.platform) == (inventory.generation, inventory.platform)

    def without(self, names: Collection[str]) -> "Lock":
        pins, in_base = (
            {n: p for n, p in of.items() if n not in names} for of in (self.pins, self.in_base)
        )
        return self.model_copy(update={"pins": pins, "in_base": in_base})


class LockState:
    """A manifest's lock and environment. The caller's transaction stores a change."""

    def __init__(self, manifest: Manifest) -> None:
        self._manifest = manifest
        stored = manifest.packages or {}
        self.lock = Lock.model_validate_json(stored["lock"]) if "lock" in stored else None
        environment = stored.get("environment")
        self._environment = Environment.model_validate_json(environment) if environment else None

    @property
    def pins(self) -> list[Pin]:
        if self.lock is None or self.lock.is_missing:
            return []
        return [pin for _, pin in sorted(self.lock.pins.items())]

    @property
    def is_partial(self) -> bool:
        """Whether the record was made before the base environment had all of its packages."""
        return bool(self._environment and self._environment.is_partial)

    def update(self, environment: Environment, lock: Lock | None = None) -> None:
        self._environment, self.lock = environment, lock or self.lock
        # As text, since the manifest is copied and saved with every cell. It stays in memory
        # after expiry, so workspaces share one copy of their long list of packages.
        self._manifest.packages = {"environment": sys.intern(environment.model_dump_json())}
        if self.lock:
            self._manifest.packages["lock"] = self.lock.model_dump_json()
        self._manifest.environment_hash = (self.record() or {})["hash"]

    def set_lock(self, lock: Lock) -> None:
        assert self._environment
        self.update(self._environment, lock)

    def record(self) -> dict[str, Any] | None:
        if self._environment is None:
            return None
        return record_of(self._environment, self._manifest.runtime, self.pins)


def record_of(environment: Environment, runtime: str, pins: Sequence[Pin]) -> dict[str, Any]:
    record = {
        "python": environment.python,
        "runtime": runtime,
        "base": environment.base,
        "layer": [pin.model_dump(mode="json") for pin in pins],
    }
    digest = hashlib.sha256(json.dumps(record, sort_keys=True).encode()).hexdigest()
    return {**record, "hash": digest}
