"""`cellwright artifacts` and `cellwright gc`."""

from pathlib import Path
from typing import Any

from cellwright.control.connection import CommandConnection
from cellwright.core.actions.artifacts import OperatorArtifacts


async def _list(command: CommandConnection, collection: str | None, owner: str | None) -> None:
    for artifact in OperatorArtifacts(command, owner).listed(collection):
        await command.send(item=artifact.facts())


async def _add(command: CommandConnection, file: str, owner: str | None, **given: Any) -> None:
    artifact = await OperatorArtifacts(command, owner).add(Path(file), **given)
    await command.send(item=artifact.facts())


async def _get(command: CommandConnection, owner: str | None, **given: Any) -> None:
    artifact, target = await OperatorArtifacts(command, owner).save(**given)
    await command.send(item={**artifact.facts(), "saved_to": str(target)})


async def _trace(command: CommandConnection, uri: str, owner: str | None) -> None:
    await command.send(item=OperatorArtifacts(command, owner).trace(uri))


async def _remove(command: CommandConnection, uri: str, owner: str | None) -> None:
    await command.send(item=OperatorArtifacts(command, owner).remove(uri).facts())


async def _gc(
    command: CommandConnection, dry_run: bool, cache: bool = False, unclaimed: bool = False
) -> None:
    registry = OperatorArtifacts(command, None)
    versions, freed = await registry.collect_garbage(dry_run)
    cached = registry.clear_cache(dry_run) if cache else 0
    downloads = await registry.clear_download_cache(dry_run) if cache else 0
    sizes = {"freed_bytes": freed, "cache_bytes": cached, "download_cache_bytes": downloads}
    left = await registry.remove_unclaimed(dry_run or not unclaimed)
    sizes |= {"unclaimed_files": len(left), "unclaimed_bytes": sum(left.values())}
    await command.send(item={"versions": versions, "dry_run": dry_run, **sizes})


COMMANDS: dict[str, Any] = {
    "artifacts.list": _list,
    "artifacts.add": _add,
    "artifacts.get": _get,
    "artifacts.trace": _trace,
    "artifacts.remove": _remove,
    "gc": _gc,
}
