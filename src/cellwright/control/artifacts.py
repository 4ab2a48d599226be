"""The person's commands for the registry. Whoever has the home folder may see every owner's."""

import asyncio
import posixpath
from contextlib import aclosing
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

from cellwright.control.connection import CommandConnection
from cellwright.core.access.caller import Caller
from cellwright.core.actions import artifacts as artifact_gc
from cellwright.core.publishing.bundle.layout import sha256_of
from cellwright.errors import Refusal
from cellwright.folder import Folder
from cellwright.policy.rules import DataClass
from cellwright.runtimes.support.files import FolderFiles
from cellwright.store.artifacts import Artifact


def _as(exchange: CommandConnection, owner: str | None) -> Caller:
    return replace(exchange.caller, subject=owner or exchange.caller.subject)


def _find(exchange: CommandConnection, uri: str, owner: str | None) -> Artifact:
    return exchange.core.artifacts.find(_as(exchange, owner), uri)


async def _list(exchange: CommandConnection, collection: str | None, owner: str | None) -> None:
    for artifact in exchange.core.store.artifacts.everything():
        if collection in (None, artifact.collection) and owner in (None, artifact.owner):
            await exchange.send(item=artifact.facts())


async def _add(
    exchange: CommandConnection,
    file: str,
    name: str,
    data_class: DataClass | None,
    owner: str | None,
) -> None:
    caller, path = _as(exchange, owner), Path(file)
    artifact = await exchange.core.artifacts.add(caller, name, path, data_class, origin=path)
    await exchange.send(item=artifact.facts())


async def _get(
    exchange: CommandConnection, uri: str, to: str, force: bool, owner: str | None
) -> None:
    artifacts, artifact = exchange.core.artifacts, _find(exchange, uri, owner)
    target = Path(to, posixpath.basename(artifact.path)) if to.endswith("/") else Path(to)
    folder = Folder(Path(target.anchor), "this machine")
    if not force and await asyncio.to_thread(_holds_other_bytes, folder, target, artifact.sha256):
        raise Refusal(
            "invalid_input", f"{target} is a different file. Name another, or add --force."
        )
    async with aclosing(artifacts.read(artifact)) as content:
        await FolderFiles(folder).write(str(target), content)
    artifacts.mark(artifact.owner, str(target), artifact.data_class)
    await exchange.send(item={**artifact.facts(), "saved_to": str(target)})


def _holds_other_bytes(folder: Folder, path: Path, sha256: str) -> bool:
    if not folder.find(str(path)):
        return False
    with folder.open(str(path)) as file:
        return sha256_of(file) != sha256


async def _trace(exchange: CommandConnection, uri: str, owner: str | None) -> None:
    top, everything = _find(exchange, uri, owner), exchange.core.store.artifacts.everything()
    by_uri = {artifact.uri: artifact for artifact in everything if artifact.owner == top.owner}
    # Flat, and each once: a tree would double with every stage that shares an input.
    ancestors: dict[str, dict[str, Any]] = {}
    pending = list(top.lineage.inputs) if top.lineage else []
    while pending:
        if (wanted := pending.pop()) not in ancestors:
            found = by_uri.get(wanted)
            ancestors[wanted] = found.facts() if found else {"uri": wanted, "removed": True}
            pending += found.lineage.inputs if found and found.lineage else []
    users = artifact_gc.users_of(exchange.core, everything)[top.owner, top.uri]
    await exchange.send(item={**top.facts(), "made_from": [*ancestors.values()], "used_by": users})


async def _remove(exchange: CommandConnection, uri: str, owner: str | None) -> None:
    artifact = _find(exchange, uri, owner)
    artifact_gc.remove(exchange.core, exchange.caller, artifact)
    await exchange.send(item=artifact.facts())


async def _gc(exchange: CommandConnection, dry_run: bool, cache: bool = False) -> None:
    collected = await artifact_gc.collect(exchange.core, exchange.caller, dry_run)
    store = exchange.core.store
    entries = store.cache.sizes() if cache else {}
    with store.transaction():
        for entry_id in () if dry_run else entries:
            store.cache.remove(entry_id)
    facts = {"dry_run": dry_run, "cache_bytes": sum(entries.values())}
    await exchange.send(item={**asdict(collected), **facts})


COMMANDS: dict[str, Any] = {
    "artifacts.list": _list,
    "artifacts.add": _add,
    "artifacts.get": _get,
    "artifacts.trace": _trace,
    "artifacts.remove": _remove,
    "gc": _gc,
}
