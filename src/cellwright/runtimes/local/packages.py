"""Installs into a workspace's layer, from the host."""

from pathlib import Path

from cellwright.runtimes.local.environment import BaseEnvironment


class LocalPackages:
    def __init__(self, layers: Path, base: BaseEnvironment) -> None:
        self._layers = layers
        self._base = base
