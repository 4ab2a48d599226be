"""Uploads and downloads over a pod's exec stream, which delivers each block once or fails."""

import asyncio
import secrets
from collections import deque
from collections.abc import AsyncGenerator, AsyncIterable, AsyncIterator, Iterator
from contextlib import contextmanager
from itertools import count
from types import NoneType
from typing import Any

from cellwright.folder import Entry
from cellwright.runtimes.kubernetes.exec_stream import ExecStream, PodRpc
from cellwright.runtimes.remote.files import RemoteFiles
from cellwright.runtimes.worker.pod.frames import BLOCK_BYTES

_BLOCKS_IN_FLIGHT = 4


class PodFiles(RemoteFiles):
    """A workspace's files in a pod."""

    _rpc: PodRpc

    async def read(self, path: str) -> AsyncGenerator[bytes, None]:
        stream, key = await self._rpc.current(), secrets.token_hex(8)
        block = await stream.call(bytes, "transfers.begin_reading", key, path)
        if len(block) == BLOCK_BYTES:
            offsets = count(BLOCK_BYTES, BLOCK_BYTES)
            with _transfer(stream, key) as in_flight:
                while len(block) == BLOCK_BYTES:
                    yield block
                    while len(in_flight) < _BLOCKS_IN_FLIGHT:
                        asking = stream.call(bytes, "transfers.read", key, next(offsets))
                        in_flight.append(asyncio.create_task(asking))
                    block = await in_flight.popleft()
        if block:
            yield block

    async def write(
        self, path: str, content: AsyncIterable[bytes], mode: int | None = None
    ) -> Entry:
        stream, key, blocks = await self._rpc.current(), secrets.token_hex(8), _in_blocks(content)
        if len(first := await anext(blocks)) < BLOCK_BYTES:
            return await stream.call(Entry, "transfers.write_whole", key, path, mode, body=first)
        return await _upload(stream, key, first, blocks, "transfers.begin_writing", path, mode)

    async def deliver(self, content: AsyncIterable[bytes]) -> str:
        """Uploads a file for the worker, outside the folder. Gives the name that it has there."""
        stream, key = await self._rpc.current(), secrets.token_hex(8)
        await _upload(stream, key, b"", _in_blocks(content), "transfers.begin_delivery")
        return key


async def _upload(
    stream: ExecStream, key: str, first: bytes, rest: AsyncIterator[bytes], begin: str, *where: Any
) -> Entry:
    """`begin` is the worker's method that opens the file."""
    with _transfer(stream, key) as in_flight:
        await stream.call(NoneType, begin, key, *where)
        offset = 0
        block: bytes | None = first
        while block is not None:
            if len(in_flight) == _BLOCKS_IN_FLIGHT:
                await in_flight.popleft()
            sending = stream.call(NoneType, "transfers.write", key, offset, body=block)
            in_flight.append(asyncio.create_task(sending))
            offset, block = offset + len(block), await anext(rest, None)
        while in_flight:
            await in_flight.popleft()
        return await stream.call(Entry, "transfers.finish", key)


@contextmanager
def _transfer(stream: ExecStream, key: str) -> Iterator[deque[asyncio.Task[Any]]]:
    in_flight: deque[asyncio.Task[Any]] = deque()
    try:
        yield in_flight
    finally:
        for task in in_flight:
            if not task.cancel() and not task.cancelled():
                task.exception()
        stream.send(["call", "", "transfers.drop", [key]])


async def _in_blocks(content: AsyncIterable[bytes]) -> AsyncIterator[bytes]:
    """Cuts the content into blocks. The last is always short, even if that makes it empty."""
    unsent = bytearray()
    async for chunk in content:
        unsent += chunk
        while len(unsent) >= BLOCK_BYTES:
            yield bytes(unsent[:BLOCK_BYTES])
            del unsent[:BLOCK_BYTES]
    yield bytes(unsent)
