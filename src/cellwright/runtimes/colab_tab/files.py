"""Uploads and downloads through helper cells, a piece in each."""

import base64
import hashlib
import secrets
import tempfile
from collections.abc import AsyncGenerator, AsyncIterable
from types import NoneType

from cellwright import limits
from cellwright.errors import Refusal
from cellwright.folder import Entry
from cellwright.runtimes.remote.files import RemoteFiles
from cellwright.text import size

# A cell's source, and its output, is a third longer than this.
_PIECE_BYTES = 256 << 10


class TabFiles(RemoteFiles):
    """A workspace's files on the machine of a Colab tab."""

    async def read(self, path: str) -> AsyncGenerator[bytes, None]:
        done, first = 0, None
        while first is None or done < first.size:
            text, entry = await self._rpc.call(
                tuple[str, Entry], "disk.read_piece", path, done, _PIECE_BYTES
            )
            first, piece = first or entry, base64.b64decode(text)
            if entry.signature != first.signature or (not piece and done < first.size):
                raise Refusal("runtime_unavailable", f"{path} changed on the way. Try again.")
            # The size is checked only after the first piece, which is all that some readers want.
            _require_small(path, first.size if done else 0)
            done += len(piece)
            yield piece

    async def write(
        self, path: str, content: AsyncIterable[bytes], mode: int | None = None
    ) -> Entry:
        digest, upload, parts = hashlib.sha256(), secrets.token_hex(8), list[str]()
        # All of it first, so that a file which is too large is refused before any is sent.
        with tempfile.SpooledTemporaryFile(_PIECE_BYTES) as spool:
            async for chunk in content:
                digest.update(chunk)
                spool.write(chunk)
                _require_small(path, spool.tell())
            length = spool.tell()
            spool.seek(0)
            text = base64.b64encode(spool.read(_PIECE_BYTES)).decode()
            while spool.tell() < length:
                parts.append(f"{upload}-{len(parts)}")
                await self._rpc.call(NoneType, "disk.write_part", parts[-1], text)
                text = base64.b64encode(spool.read(_PIECE_BYTES)).decode()
        whole = digest.hexdigest()
        return await self._rpc.call(Entry, "disk.assemble", path, parts, text, whole, mode)


def _require_small(path: str, length: int) -> None:
    if length > limits.TAB_FILE_BYTES:
        raise Refusal(
            "too_large",
            f"{path} is over the {size(limits.TAB_FILE_BYTES)} that a file may have to pass "
            "through a Colab tab. Pass it through Drive.",
        )
