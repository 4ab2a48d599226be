"""Uploads to a Jupyter server, and downloads from it.

The worker checks and moves files, and the server's own routes carry the bytes. An upload goes as
separate parts, because the server's chunked upload appends, so that no chunk of it can be retried.
"""

import asyncio
import base64
import hashlib
import secrets
from collections import deque
from collections.abc import AsyncGenerator, AsyncIterable
from contextlib import aclosing, suppress
from types import NoneType
from urllib.parse import quote

import httpx2

from cellwright.errors import Refusal
from cellwright.folder import Entry
from cellwright.runtimes.jupyter.server import Server
from cellwright.runtimes.remote.files import RemoteFiles
from cellwright.runtimes.remote.rpc import Rpc
from cellwright.runtimes.support.http import Unreachable, explain
from cellwright.tasks import in_background

# Up to this much travels with the worker's own messages, which saves two round trips.
_INLINE_BYTES = 256 << 10
_PART_BYTES = 4 << 20
_SMALLEST_PART_BYTES = 16 << 10
_PARTS_IN_FLIGHT = 3
_BLOCK_BYTES = 1 << 20
_ATTEMPTS = 3


class ServerFiles(RemoteFiles):
    """A workspace's files on a Jupyter server."""

    def __init__(self, server: Server, rpc: Rpc, transfer_folder: str) -> None:
        super().__init__(rpc)
        self._server = server
        self._transfers = quote(transfer_folder)
        self._part_bytes = _PART_BYTES

    async def read(self, path: str) -> AsyncGenerator[bytes, None]:
        """Downloads a file. Damage shows only at the end, so read that far before keeping it."""
        encoded, entry = await self._rpc.call(
            tuple[str, Entry], "disk.read_piece", path, 0, _INLINE_BYTES
        )
        worker = await self._rpc.current()
        if head := base64.b64decode(encoded):
            yield head
        done, size = len(head), entry.size if len(head) == _INLINE_BYTES else len(head)
        while done < size:
            name, digest = secrets.token_hex(8), hashlib.sha256()
            try:
                start, end = await worker.call(
                    tuple[int, int], "disk.offer", path, name, done, size
                )
                async with aclosing(self._download(name, start, end)) as blocks:
                    async for block in blocks:
                        digest.update(block)
                        yield block
                there = await worker.call(str, "disk.digest", name, start, end)
            finally:
                in_background(_discard(worker, name))
            if digest.hexdigest() != there or end <= start:
                raise Refusal(
                    "runtime_unavailable", f"{path} changed or was damaged on the way. Try again."
                )
            done += end - start

    async def _download(self, name: str, offset: int, size: int) -> AsyncGenerator[bytes, None]:
        failures = 0
        while offset < size:
            start, cause = offset, "the file ended early"
            response = await self._server.request(
                "GET",
                f"files/{self._transfers}/{name}",
                headers={"Range": f"bytes={offset}-{size - 1}", "Accept-Encoding": "identity"},
                stream=True,
            )
            # A server that knows no ranges starts from the top.
            position = offset if response.status_code == 206 else 0
            try:
                async for block in response.aiter_bytes(_BLOCK_BYTES):
                    new = block[max(offset - position, 0) : size - position]
                    position += len(block)
                    if new:
                        offset += len(new)
                        yield new
                    if offset == size:
                        break
            except httpx2.HTTPError as error:
                cause = explain(error)
            finally:
                await response.aclose()
            failures = 0 if offset > start else failures + 1
            if failures == _ATTEMPTS:
                raise Unreachable(self._server.address.name, cause)

    async def write(
        self, path: str, content: AsyncIterable[bytes], mode: int | None = None
    ) -> Entry:
        worker, upload = await self._rpc.current(), secrets.token_hex(8)
        digest, unsent = hashlib.sha256(), bytearray()
        in_flight: deque[asyncio.Task[list[str]]] = deque()
        parts: list[str] = []

        async def send_part() -> None:
            if not in_flight and not parts:
                await worker.call(NoneType, "disk.make_transfer_folder")
            if len(in_flight) == _PARTS_IN_FLIGHT:
                parts.extend(await in_flight.popleft())
            part = bytes(unsent[: self._part_bytes])
            del unsent[: len(part)]
            in_flight.append(asyncio.create_task(self._upload(worker, upload, part)))

        try:
            async for chunk in content:
                digest.update(chunk)
                unsent += chunk
                while len(unsent) >= max(self._part_bytes, _INLINE_BYTES):
                    await send_part()
            while len(unsent) > _INLINE_BYTES:
                await send_part()
            while in_flight:
                parts.extend(await in_flight.popleft())
            tail = base64.b64encode(unsent).decode()
            whole = digest.hexdigest()
            return await worker.call(Entry, "disk.assemble", path, parts, tail, whole, mode)
        except BaseException:
            for task in in_flight:
                task.cancel()
            in_background(_discard(worker, upload, *in_flight))
            raise

    async def _upload(self, worker: Rpc, upload: str, part: bytes) -> list[str]:
        """Uploads one part, halved on a 413. Gives the names under which it arrived intact."""
        for _ in range(_ATTEMPTS):
            name = f"{upload}-{secrets.token_hex(6)}"
            response = await self._server.request(
                "PUT",
                f"api/contents/{self._transfers}/{name}",
                content=b'{"type":"file","format":"base64","content":"%b"}'
                % base64.b64encode(part),
                headers={"Content-Type": "application/json"},
                accept=(413,) if len(part) > _SMALLEST_PART_BYTES else (),
            )
            if response.status_code == 413:
                half = len(part) // 2
                self._part_bytes = min(self._part_bytes, half)
                first = await self._upload(worker, upload, part[:half])
                return first + await self._upload(worker, upload, part[half:])
            arrived = await worker.call(str, "disk.digest", name, 0, len(part) + 1)
            if arrived == hashlib.sha256(part).hexdigest():
                return [name]
            await _discard(worker, name)
        raise Refusal("runtime_unavailable", "Uploads arrive damaged. Check the connection.")


async def _discard(worker: Rpc, prefix: str, *uploads: asyncio.Task[list[str]]) -> None:
    await asyncio.gather(*uploads, return_exceptions=True)
    with suppress(Refusal):
        await worker.call(NoneType, "disk.discard", prefix)
