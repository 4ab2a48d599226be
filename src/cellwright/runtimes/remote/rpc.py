"""Whatever has the functions of jupyter/far_side/ performed on another machine."""

from typing import Protocol, TypeVar

T = TypeVar("T")


class Runner(Protocol):
    async def do(self, shape: type[T], errand: str, *arguments: object, patient: bool = False) -> T:
        """If `patient`, it waits out a broken connection, however long that takes."""


class Runners(Protocol):
    async def ready(self) -> Runner: ...

    async def do(self, shape: type[T], errand: str, *arguments: object) -> T: ...
