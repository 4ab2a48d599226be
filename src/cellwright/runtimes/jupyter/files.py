"""The Files seam over a Jupyter server.

The steward looks, checks and moves; the server's own routes carry the bulk. An upload goes as
separate parts, because the server's chunked upload appends, so that no chunk of it can be retried.
"""

import asyncio
import base64
import hashlib
import secrets
from collections import deque
from collections.abc import AsyncGenerator, AsyncIterable, Awaitable
from contextlib import aclosing, suppress
from types import NoneType
from typing import Any, cast
from urllib.parse import quote

import httpx2

from cellwright.errors import Refusal
from cellwright.folder import Entry
from cellwright.runtimes.api.files import Files
from cellwright.runtimes.jupyter.rpc_transport import Errands, Steward
from cellwright.runtimes.jupyter.server import Server
from cellwright.runtimes.support.http import Unreachable, explain
from cellwright.tasks import in_background

# Up to this much travels with the steward's own messages, which saves two round trips.
_INLINE_BYTES = 256 << 10
_PART_BYTES = 4 << 20
_SMALLEST_PART_BYTES = 16 << 10
_PARTS_IN_FLIGHT = 3
_BLOCK_BYTES = 1 << 20
_ATTEMPTS = 3


class RemoteFiles(Files):
    def __init__(self, server: Server, steward: Steward, transfer_folder: str) -> None:
        self._server = server
        self._steward = steward
        self._transfers = quote(transfer_folder)
        self._part_bytes = _PART_BYTES

    async def locate(self, path: str) -> str:
        return await self._steward.do(str, "disk.locate", path)

    async def find(self, path: str) -> Entry | None:
        return await self._steward.do(cast(type[Entry], Entry | None), "disk.find", path)

    async def entries(self, path: str) -> list[Entry]:
        return await self._steward.do(list[Entry], "disk.entries", path)

    async def remove(self, path: str) -> None:
        await (await self._steward.ready()).do(NoneType, "disk.remove", path)

    async def read(self, path: str) -> AsyncGenerator[bytes, None]:
        """Damage shows only at the end, so whoever keeps the bytes has to read that far."""
        encoded, size = await self._steward.do(tuple[str, int], "disk.head", path, _INLINE_BYTES)
        errands = await self._steward.ready()
        if head := base64.b64decode(encoded):
            yield head
        done = len(head)
        while done < size:
            name, digest = secrets.token_hex(8), hashlib.sha256()
            try:
                start, end = await errands.do(tuple[int, int], "disk.offer", path, name, done, size)
                async with aclosing(self._download(name, start, end)) as blocks:
                    async for block in blocks:
                        digest.update(block)
                        yield block
                there = await errands.do(str, "disk.digest", name, start, end)
            finally:
                in_background(_discard(errands, name))
            if digest.hexdigest() != there or end <= start:
                raise Refusal(
                    "runtime_unavailable", f"{path} changed or was damaged on the way. Try again."
                )
            done += end - start

    async def _download(self, name: str, offset: int, size: int) -> AsyncGenerator[bytes, None]:
        fruitless = 0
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
            fruitless = 0 if offset > start else fruitless + 1
            if fruitless == _ATTEMPTS:
                raise Unreachable(self._server.address.name, cause)

    async def write(
        self, path: str, content: AsyncIterable[bytes], mode: int | None = None
    ) -> Entry:
        errands, upload = await self._steward.ready(), secrets.token_hex(8)
        digest, unsent = hashlib.sha256(), bytearray()
        in_flight: deque[asyncio.Task[list[str]]] = deque()
        parts: list[str] = []

        async def send_part() -> None:
            if not in_flight and not parts:
                await errands.do(NoneType, "disk.make_room")
            if len(in_flight) == _PARTS_IN_FLIGHT:
                parts.extend(await in_flight.popleft())
            part = bytes(unsent[: self._part_bytes])
            del unsent[: len(part)]
            in_flight.append(asyncio.create_task(self._upload(errands, upload, part)))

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
            return await errands.do(Entry, "disk.assemble", path, parts, tail, whole, mode)
        except BaseException:
            for task in in_flight:
                task.cancel()
            in_background(
                _discard(errands, upload, asyncio.gather(*in_flight, return_exceptions=True))
            )
            raise

    async def _upload(self, errands: Errands, upload: str, part: bytes) -> list[str]:
        """The names under which it arrived, whole."""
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
                first = await self._upload(errands, upload, part[:half])
                return first + await self._upload(errands, upload, part[half:])
            arrived = await errands.do(str, "disk.digest", name, 0, len(part) + 1)
            if arrived == hashlib.sha256(part).hexdigest():
                return [name]
            await _discard(errands, name)
        raise Refusal("runtime_unavailable", "Uploads arrive damaged. Check the connection.")


async def _discard(errands: Errands, prefix: str, after: Awaitable[Any] | None = None) -> None:
    if after is not None:
        await after
    with suppress(Refusal):
        await errands.do(NoneType, "disk.discard", prefix)
