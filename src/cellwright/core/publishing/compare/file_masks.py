"""Hashes a file without the time stamps and random ids that its format puts in."""

import gzip
import hashlib
import re
import struct
import tarfile
import zipfile
from collections.abc import Iterator
from contextlib import suppress
from itertools import islice
from typing import IO

from cellwright import limits
from cellwright.core.publishing.compare.output_masks import without_element_ids, without_svg_noise
from cellwright.scanning.archives import DAMAGE

_WHOLE_BYTES = 64 * limits.MB
_BLOCK_BYTES = 1 << 20
# An archive can unpack to any size. Past this many blocks it is compared as it is.
_MOST_BLOCKS = 20_000
_PNG = b"\x89PNG\r\n\x1a\n"
_PNG_STAMP = re.compile(rb"(?:Creation Time|Software|date:\w+)\0")
_EXIF_TIME = re.compile(rb"\d{4}:\d\d:\d\d \d\d:\d\d:\d\d\0")
_PDF_STAMP = re.compile(
    rb"/(?:CreationDate|ModDate) ?\(D:[^)]*\)|/ID ?\[\s*(?:<[\da-fA-F]+>\s*){2}\]"
)
_PDF_OFFSETS = re.compile(rb"^\d{10} \d{5} [nf] ?\r?\n|^startxref\s+\d+", re.M)
# PostScript, MATLAB, and Stata's newer and older formats. Each ends in a group, its time stamp.
_STAMPED_HEAD = re.compile(
    rb"%!PS.*?\n%%CreationDate: ([^\n]*)|MATLAB 5.0 MAT-file(.{97})"
    rb"|<stata_dta>.*?<timestamp>\x11(.{17})"
    rb"|[qrs][\x01\x02]\x01\x00.{87}([ \d]\d \w{3} \d{4} \d\d:\d\d)",
    re.S,
)
_OFFICE_STAMP = re.compile(rb"(<dcterms:(?:created|modified)[^>]*>)[^<]*")


def masked_hash(file: IO[bytes]) -> str | None:
    """A hash without time stamps and ids. None for a format that has none, or a damaged file."""
    head = file.read(1024)
    file.seek(0)
    digest, blocks = hashlib.sha256(), _blocks_of(head, file)
    with suppress(*DAMAGE):
        for block in islice(blocks, _MOST_BLOCKS):
            digest.update(block)
        return digest.hexdigest() if next(blocks, None) is None else None
    return None


def _blocks_of(head: bytes, file: IO[bytes]) -> Iterator[bytes]:
    if head.startswith(b"PK\3\4"):
        yield from _archive(file)
    elif head.startswith(b"\x1f\x8b"):
        unpacked = gzip.GzipFile(fileobj=file)
        is_tar = _is_tar(unpacked.read(512))
        unpacked.seek(0)
        yield from _tar(unpacked) if is_tar else _stream(unpacked)
    elif _is_tar(head):
        yield from _tar(file)
    elif head.startswith(_PNG):
        yield _png(_whole(file))
    elif head.startswith(b"\xff\xd8\xff"):
        content = _whole(file)
        yield _EXIF_TIME.sub(b"", content[:65536]) + content[65536:]
    elif head.startswith(b"%PDF"):
        yield _PDF_OFFSETS.sub(b"", _PDF_STAMP.sub(b"", _whole(file)))
    elif stamp := _STAMPED_HEAD.match(head):
        yield file.read(stamp.start(stamp.lastindex or 0))
        file.seek(stamp.end())
        yield from _stream(file)
    elif re.search(rb"(?i)<(?:html|div|style|table)\b", head) and b"<svg" not in head:
        yield without_element_ids(_whole(file).decode()).encode()
    elif b"<svg" in head:
        yield without_svg_noise(_whole(file).decode()).encode()
    else:
        raise ValueError("no known format")


def _whole(file: IO[bytes]) -> bytes:
    if len(content := file.read(_WHOLE_BYTES + 1)) > _WHOLE_BYTES:
        raise ValueError("too large to be masked")
    return content


def _stream(file: IO[bytes] | gzip.GzipFile) -> Iterator[bytes]:
    return iter(lambda: file.read(_BLOCK_BYTES), b"")


def _archive(file: IO[bytes]) -> Iterator[bytes]:
    with zipfile.ZipFile(file) as archive:
        yield archive.comment
        for member in sorted(archive.infolist(), key=lambda member: member.filename):
            with archive.open(member) as content:
                if member.filename == "docProps/core.xml":
                    yield _OFFICE_STAMP.sub(rb"\1", _whole(content))
                else:
                    yield repr((member.filename, member.file_size)).encode()
                    yield from _stream(content)


def _is_tar(head: bytes) -> bool:
    return head[257:262] == b"ustar"


def _tar(file: IO[bytes] | gzip.GzipFile) -> Iterator[bytes]:
    with tarfile.open(fileobj=file, mode="r|") as archive:
        for member in archive:
            yield repr((member.name, member.type, member.linkname, member.size)).encode()
            if member.isfile() and (content := archive.extractfile(member)):
                yield from _stream(content)


def _png(content: bytes) -> bytes:
    kept, start = bytearray(), len(_PNG)
    while start + 12 <= len(content):
        length, kind = struct.unpack_from(">I4s", content, start)
        is_text = kind in (b"tEXt", b"iTXt", b"zTXt")
        if not (kind == b"tIME" or (is_text and _PNG_STAMP.match(content, start + 8))):
            kept += content[start : start + length + 12]
        start += length + 12
    return bytes(kept) + content[start:]
