"""Replies that list a folder, show a page of a file, or search files."""

import asyncio
import codecs
import io
import posixpath
import time
from collections import defaultdict
from collections.abc import Container, Sequence
from contextlib import aclosing

from cellwright import limits, text_encodings
from cellwright.core.actions.files import read_whole
from cellwright.core.project.file_sieve import FileSieve
from cellwright.core.project.file_walk import FileWalk
from cellwright.errors import Refusal
from cellwright.folder import Entry
from cellwright.redaction import Redactor, StreamRedactor
from cellwright.replies.images import read_picture
from cellwright.replies.paging import Pager
from cellwright.replies.reply import Reply
from cellwright.runtimes.api.files import Files
from cellwright.runtimes.support.files import FolderFiles
from cellwright.text import encodable, shorten, size, some
from cellwright.text_encodings import name_of

_PICTURE_SUFFIXES = (".png", ".jpg", ".jpeg", ".gif", ".webp")
_NOT_TEXT = "Skipped as not text"
# A file with a NUL among so many characters is no text.
_TELLING = 8000


def listing(entries: Sequence[Entry], inputs: Container[str], offset: int) -> Reply:
    pager = Pager(offset)
    for entry in entries:
        detail = {"folder": "/", "file": f"  {size(entry.size)}"}.get(entry.kind, f"  {entry.kind}")
        pager.feed(f"{entry.path}{detail}{'  input' if entry.path in inputs else ''}\n")
    return Reply(pager.page())


def may_be_picture(entry: Entry) -> bool:
    return posixpath.splitext(entry.path)[1].lower() in _PICTURE_SUFFIXES


async def file_page(
    files: Files,
    entry: Entry,
    offset: int,
    limit: int | None,
    redactor: Redactor,
    encoding: str | None,
) -> Reply:
    if may_be_picture(entry) and (picture := read_picture(await read_whole(files, entry))):
        text = f"[{entry.path}: image {picture.caption}, {size(entry.size)}]"
        return Reply(text, pictures=[picture] if picture.can_be_sent else [])
    pager = Pager(offset, limit)
    if found := await feed_file(files, entry, pager, redactor, encoding):
        is_usual = encoding or found == text_encodings.UTF_8
        return Reply(pager.page() + ("" if is_usual else f"\n[Read as {name_of(found)}.]"))
    return Reply(
        f"{entry.path} ({size(entry.size)}) is not {encoding or text_encodings.DETECTED} "
        "text. Name its `encoding`, or read it with code."
    )


async def search(
    files: Files,
    start: Entry,
    pattern: str,
    glob: str | None,
    redactor: Redactor,
    encoding: str | None,
) -> Reply:
    pager, walk = Pager(pattern=pattern), FileWalk(files, glob, ignores=True)
    encoding = encoding and text_encodings.checked(encoding)
    deadline = time.monotonic() + limits.DEFAULT_WAIT_SECONDS
    narrow = "narrow the pattern, path or glob"
    # The notes that follow the matches, each with the paths that it is about.
    notes = defaultdict[str, list[str]](list)
    late = []

    def needs_a_look(path: str, content: bytes, is_whole: bool) -> bool:
        try:
            text = _whole_text(content, is_whole, encoding)
        except UnicodeError:
            notes[_NOT_TEXT].append(path)
            return False
        # A pattern must never run on a secret, as the time that it takes could spell it out.
        return text is None or bool(redactor.spans(text)) or pager.may_match(text)

    entries = walk.below(start)
    if isinstance(files, FolderFiles) and start.kind == "folder":
        entries = FileSieve(files, walk, needs_a_look).below(start)
    async for entry in entries:
        if pager.full:
            break
        if time.monotonic() > deadline:
            late.append(f"[Stopped before {shorten(entry.path, 100)}, out of time; {narrow}.]")
            break
        pager.start_source(f"{entry.path}:")
        matches = len(pager.lines)
        try:
            found = await feed_file(files, entry, pager, redactor, encoding)
        except Refusal as refusal:
            # One file that vanished or is closed to us does not end a search.
            if refusal.code not in ("not_found", "denied"):
                raise
            continue
        pager.end_line()
        if not found:
            notes[_NOT_TEXT].append(entry.path)
        elif len(pager.lines) > matches and not encoding and found != text_encodings.UTF_8:
            notes[f"Read as {name_of(found)}"].append(entry.path)
    notes["Skipped as ignored, unless given as `path`"] = walk.ignored
    said = (f"[{note}: {shorten(some(paths, 4), 60)}]" for note, paths in notes.items() if paths)
    return Reply("\n".join([pager.page(narrow), *late, *said]))


def _is_binary(start: bytes, encoding: str | None) -> bool:
    """Tells that at once for most binary files. Looking for their encoding is slow."""
    has_mark = start.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
    return not (encoding or has_mark) and start.find(0, 0, _TELLING) >= 0


def _whole_text(content: bytes, is_whole: bool, encoding: str | None) -> str | None:
    """A whole file as `feed_file` sees it before masking. Raises UnicodeError if it is no text."""
    if _is_binary(content, encoding):
        raise UnicodeError
    if not is_whole:
        return None
    text = text_encodings.TextDecoder(len(content), encoding).decode(content, True)
    if text.find("\0", 0, _TELLING) >= 0:
        raise UnicodeError
    return encodable(text.replace("\r\n", "\n").replace("\r", "\n") if "\r" in text else text)


async def feed_file(
    files: Files, entry: Entry, pager: Pager, redactor: Redactor, encoding: str | None
) -> str | None:
    """Feeds a text file to the pager, and gives its encoding. None for a binary file."""
    decoder = text_encodings.TextDecoder(entry.size, encoding and text_encodings.checked(encoding))
    newlines = io.IncrementalNewlineDecoder(None, translate=True)
    # Before the pager, which would cut a secret in two, or let a pattern probe it.
    masking, is_first = StreamRedactor(redactor), True

    def feed(chunk: bytes, is_last: bool = False) -> None:
        if is_first and _is_binary(chunk, encoding):
            raise UnicodeError
        text = decoder.decode(chunk, is_last)
        if is_first and "\0" in text[:_TELLING]:
            raise UnicodeError
        pager.feed(masking.feed(newlines.decode(text, is_last), is_last))

    try:
        async with aclosing(files.read(entry.path)) as chunks:
            async for chunk in chunks:
                await asyncio.to_thread(feed, chunk)
                is_first = False
                if pager.full:
                    break
        feed(b"", is_last=True)
    except UnicodeError:
        return None
    return decoder.encoding or text_encodings.UTF_8
