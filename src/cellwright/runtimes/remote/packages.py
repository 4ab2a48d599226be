"""Installs into a workspace's layer on a Jupyter server, through the steward."""

import asyncio
import secrets
from contextlib import suppress
from types import NoneType
from typing import TypeVar

from cellwright.errors import Refusal
from cellwright.runtimes.api.packages import InstallOptions, Layer
from cellwright.runtimes.remote.rpc import Runner, Runners
from cellwright.tasks import in_background

T = TypeVar("T")


class RemotePackages(Layer):
    def __init__(self, steward: Runners, path: str = "") -> None:
        self._steward = steward
        self._changes_of_steward = 0
        self.path = path

    @property
    def stamp(self) -> object:
        """A new machine always has a new steward."""
        return self._changes_of_steward

    async def settle_in(self, errands: Runner) -> None:
        self._changes_of_steward += 1
        self.path = await errands.do(str, "packages.settle_in")

    async def clear_away(self) -> None:
        self._changes_of_steward += 1
        await self._steward.do(NoneType, "packages.clear_away")

    async def _perform(
        self, way: InstallOptions, shape: type[T], step: str, *arguments: object
    ) -> T:
        errands, key = await self._steward.ready(), secrets.token_hex(8)
        try:
            order = key, self.path, way.index_url, step, arguments
            return await errands.do(shape, "packages.perform", *order)
        except asyncio.CancelledError:
            in_background(_stop(errands, key))
            raise


async def _stop(errands: Runner, key: str) -> None:
    with suppress(Refusal):
        await errands.do(NoneType, "packages.stop", key, patient=True)
