"""The Files seam over a pod's link, which delivers every block once or says that it cannot."""

import asyncio
import secrets
from collections import deque
from collections.abc import AsyncGenerator, AsyncIterable, AsyncIterator, Callable, Iterator
from contextlib import contextmanager
from itertools import count
from types import NoneType
from typing import Any, cast

from cellwright.folder import Entry
from cellwright.runtimes.api.files import Files
from cellwright.runtimes.kubernetes.exec_stream import ExecStream
from cellwright.runtimes.worker.pod.frames import BLOCK_BYTES

_BLOCKS_IN_FLIGHT = 4


class PodFiles(Files):
    def __init__(self, link: Callable[[], ExecStream]) -> None:
        self._link = link

    async def locate(self, path: str) -> str:
        return await self._link().do(str, "disk.locate", path)

    async def find(self, path: str) -> Entry | None:
        return await self._link().do(cast(type[Entry], Entry | None), "disk.find", path)

    async def entries(self, path: str) -> list[Entry]:
        return await self._link().do(list[Entry], "disk.entries", path)

    async def remove(self, path: str) -> None:
        await self._link().do(NoneType, "disk.remove", path)

    async def read(self, path: str) -> AsyncGenerator[bytes, None]:
        link, key = self._link(), secrets.token_hex(8)
        block = await link.do(bytes, "transfers.begin_reading", key, path)
        if len(block) == BLOCK_BYTES:
            offsets = count(BLOCK_BYTES, BLOCK_BYTES)
            with _transfer(link, key) as in_flight:
                while len(block) == BLOCK_BYTES:
                    yield block
                    while len(in_flight) < _BLOCKS_IN_FLIGHT:
                        asking = link.do(bytes, "transfers.read", key, next(offsets))
                        in_flight.append(asyncio.create_task(asking))
                    block = await in_flight.popleft()
        if block:
            yield block

    async def write(
        self, path: str, content: AsyncIterable[bytes], mode: int | None = None
    ) -> Entry:
        link, key, blocks = self._link(), secrets.token_hex(8), _in_blocks(content)
        if len(first := await anext(blocks)) < BLOCK_BYTES:
            return await link.do(Entry, "transfers.write_whole", key, path, mode, body=first)
        return await _upload(link, key, ("transfers.begin_writing", key, path, mode), first, blocks)

    async def deliver(self, content: AsyncIterable[bytes]) -> str:
        """To the steward, and not to the folder. Gives the name by which it knows the file."""
        key, blocks = secrets.token_hex(8), _in_blocks(content)
        await _upload(self._link(), key, ("transfers.begin_delivery", key), b"", blocks)
        return key


async def _upload(
    link: ExecStream, key: str, beginning: tuple[Any, ...], first: bytes, rest: AsyncIterator[bytes]
) -> Entry:
    with _transfer(link, key) as in_flight:
        await link.do(NoneType, *beginning)
        offset = 0
        block: bytes | None = first
        while block is not None:
            if len(in_flight) == _BLOCKS_IN_FLIGHT:
                await in_flight.popleft()
            sending = link.do(NoneType, "transfers.write", key, offset, body=block)
            in_flight.append(asyncio.create_task(sending))
            offset, block = offset + len(block), await anext(rest, None)
        while in_flight:
            await in_flight.popleft()
        return await link.do(Entry, "transfers.finish", key)


@contextmanager
def _transfer(link: ExecStream, key: str) -> Iterator[deque[asyncio.Task[Any]]]:
    in_flight: deque[asyncio.Task[Any]] = deque()
    try:
        yield in_flight
    finally:
        for task in in_flight:
            if not task.cancel() and not task.cancelled():
                task.exception()
        link.send(["errand", "", "transfers.drop", [key]])


async def _in_blocks(content: AsyncIterable[bytes]) -> AsyncIterator[bytes]:
    """The last is short, even if that makes it empty."""
    unsent = bytearray()
    async for chunk in content:
        unsent += chunk
        while len(unsent) >= BLOCK_BYTES:
            yield bytes(unsent[:BLOCK_BYTES])
            del unsent[:BLOCK_BYTES]
    yield bytes(unsent)
