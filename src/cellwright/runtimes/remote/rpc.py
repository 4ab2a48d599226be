"""Remote procedure calls to the worker. worker/dispatch.py performs them."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from functools import cache
from typing import Any, TypeVar

from pydantic import TypeAdapter

from cellwright.errors import ErrorCode, Refusal

T = TypeVar("T")
_adapter: Callable[[Any], TypeAdapter[Any]] = cache(TypeAdapter)


class Rpc(ABC):
    """A transport for calls to a machine's remote worker."""

    @abstractmethod
    async def call(
        self, shape: type[T], method: str, *arguments: object, patient: bool | None = None
    ) -> T:
        """Calls a method. If `patient`, it waits out a broken connection, however long."""

    async def current(self) -> "Rpc":
        """The worker that is there now, for calls that share state or must not be repeated."""
        return self


def decode(shape: type[T], answer: Any) -> T:
    """The result of a call, or its Refusal. Raises ValueError for any other answer.

    Code on the remote machine can tamper with the worker, so the result is held to `shape`.
    """
    try:
        if "refusal" in answer:
            raise Refusal(*_adapter(tuple[ErrorCode, str]).validate_python(answer["refusal"]))
        result: T = _adapter(shape).validate_python(answer["result"])
        return result
    except (LookupError, TypeError) as error:
        raise ValueError("it is no answer to a call") from error
