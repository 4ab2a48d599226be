"""Calls guest/tab.py in the person's kernel, through one short-lived cell for each call."""

import asyncio
import base64
import io
import secrets
import time
import zipfile
import zlib
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager, suppress
from functools import cache
from importlib import resources
from typing import Any, TypeVar

from pydantic import BaseModel, TypeAdapter

from cellwright import limits
from cellwright.errors import ErrorCode, Refusal
from cellwright.guest.tab import HELPER, MISSING, packed, unpacked
from cellwright.notebook.outputs import Output
from cellwright.runtimes.api.waits import current_waits
from cellwright.runtimes.colab_tab.bridge import TabAway, TabFailed
from cellwright.runtimes.colab_tab.tab import TabPage
from cellwright.runtimes.kernel.client import GUEST_MODULES, KernelDied, installing

T = TypeVar("T")
_TAB_GUESTS = ("borrowing", "tab_cells", "tab_secrets")
_STEWARD = (
    *("errors", "text", "folder", "runtimes/worker/hardware", "runtimes/worker/installer"),
    *(f"runtimes/worker/{name}" for name in ("disk", "processes", "packages", "kernel_main")),
    "runtimes/worker/pieces",
)
# A failing cell makes the kernel drop those behind it, and a person may stop one of ours.
_ATTEMPTS = 4
_WAIT_SECONDS = 20
_LONGEST_ANSWER = 10 * limits.TAB_OUTPUT_BYTES
_adapter: Callable[[Any], TypeAdapter[Any]] = cache(TypeAdapter)


class Arrival(BaseModel):
    kernel: str
    python: str
    top: str
    layer: str
    # When the workspace first came to this disk.
    since_ns: int


class KernelBusy(Refusal):
    def __init__(self, advice: str) -> None:
        cause = "The tab's kernel is busy with a cell, and this has to go through that kernel."
        super().__init__("runtime_unavailable", f"{cause} {advice}")


class _Missing(Exception):
    """The kernel is not one that we have settled in."""


class Helpers:
    """Also the Runner of errands, which a process beside the kernel performs."""

    def __init__(self, page: TabPage, name: str, on_arrival: Callable[[Arrival], None]) -> None:
        self._page = page
        self._name = name
        self._on_arrival = on_arrival
        self.arrival: Arrival | None = None
        # A kernel does one thing at a time, and so a waiting helper need not be in the page.
        self._turn = asyncio.Lock()
        # The page's call for our latest cell. The cell goes on even if we have left it.
        self.running: asyncio.Task[list[Output]] | None = None
        self._is_cells_turn = False
        self._answered = 0.0

    @property
    def has_just_answered(self) -> bool:
        return self.arrival is not None and time.time() < self._answered + _WAIT_SECONDS

    @asynccontextmanager
    async def for_a_cell(self) -> AsyncIterator[None]:
        """Within it, use `call_in_turn`."""
        async with self._turn:
            self._is_cells_turn = True
            try:
                yield
            finally:
                self._is_cells_turn = False

    async def call(
        self,
        shape: type[T],
        function: str,
        *arguments: object,
        patient: bool | None = None,
        kernel: str | None = None,
    ) -> T:
        """By default a job waits for the tab and the kernel, and anything else is refused."""
        if patient is None:
            patient = (waits := current_waits.get()) is not None and not waits.is_over
        if not patient and not self._page.is_open:
            raise TabAway
        if not patient and (self._is_cells_turn or (self.running and not self.running.done())):
            raise KernelBusy("Call wait_for_run, then try again.")
        try:
            async with asyncio.timeout(None if patient else _WAIT_SECONDS), self._turn:
                return await self.call_in_turn(
                    shape, function, *arguments, patient=patient, kernel=kernel
                )
        except TimeoutError:
            raise KernelBusy("This may yet be done when that cell ends; look again then.") from None

    async def call_in_turn(
        self,
        shape: type[T],
        function: str,
        *arguments: object,
        patient: bool = True,
        kernel: str | None = None,
    ) -> T:
        """Raises KernelDied if the page's kernel is no longer `kernel`."""
        for _ in range(_ATTEMPTS):
            if self.arrival is None:
                await self._arrive(patient)
            assert self.arrival
            if kernel not in (None, self.arrival.kernel):
                raise KernelDied("it was restarted")
            try:
                return await self._exchange(shape, function, arguments, patient)
            except _Missing:
                self.arrival = None
        raise TabFailed("a helper cell", "its kernel keeps being replaced")

    async def _arrive(self, patient: bool) -> None:
        with suppress(_Missing):
            guests = installing("tab", dormant=(*GUEST_MODULES, *_TAB_GUESTS))
            code = base64.b64encode(zlib.compress(guests.encode())).decode()
            unpacking = f"__import__('zlib').decompress(__import__('base64').b64decode({code!r}))"
            first = f"__import__('builtins').exec({unpacking}, {{}})\n"
            self.arrival = await self._exchange(Arrival, "arrive", [_steward()], patient, first)
            self._on_arrival(self.arrival)
            return
        raise TabFailed("a helper cell", "its kernel does not take our code")

    async def _exchange(
        self, shape: type[T], function: str, arguments: object, patient: bool, first: str = ""
    ) -> T:
        """With its ticket a call is performed once, however often it has to be made."""
        ticket, answer, length = secrets.token_hex(8), "", 1
        while len(answer) < length:
            call = [] if answer else [function, arguments]
            request = packed([self._name, ticket, len(answer), *call])
            source = f"{HELPER}\n{first}__import__('_cellwright_tab').serve({request!r})"
            piece, length = await self._ask(source, ticket, patient)
            answer, self._answered = answer + piece, time.time()
        try:
            found = unpacked(answer, _LONGEST_ANSWER)
            if "failure" in found:
                raise TabFailed("a helper cell", str(found["failure"]))
            result: T = _adapter(shape).validate_python(found["result"])
            return result
        except (ValueError, KeyError, TypeError, zlib.error):
            raise TabFailed("a helper cell", "its output is cut or altered") from None

    async def _ask(self, source: str, ticket: str, patient: bool) -> tuple[str, int]:
        attempts, cause = 0, ""
        while attempts < _ATTEMPTS:
            if patient:
                await self._page.wait_until_open()
            try:
                async with self._page.helper(source) as cell_id:
                    outputs = await self._page.run(cell_id)
            except TabAway:
                if patient:
                    continue
                raise
            except TabFailed as failure:
                if (attempts := attempts + 1) == _ATTEMPTS:
                    raise failure
                continue
            attempts, cause = attempts + 1, "it did not run"
            for output in outputs:
                data = output.get("data")
                words = str(data.get("text/plain")).split() if isinstance(data, dict) else []
                if words == [ticket, MISSING] or "'_cellwright_tab'" in str(output.get("evalue")):
                    raise _Missing
                is_answer = len(words) == 3 and words[0] == ticket and words[1].isdecimal()
                if is_answer and int(words[1]) <= _LONGEST_ANSWER:
                    return words[2], int(words[1])
                if "ename" in output:
                    cause = f"{output['ename']}: {output.get('evalue')}"
        raise TabFailed("a helper cell", cause)

    async def ready(self) -> "Helpers":
        return self

    async def do(
        self, shape: type[T], errand: str, *arguments: object, patient: bool | None = None
    ) -> T:
        """A slow errand is asked after again and again, so that cells can run in between."""
        key, order = secrets.token_hex(8), [errand, arguments]
        while not (answer := await self.call(dict, "errand", key, *order, patient=patient)):
            order = []
        try:
            if "refusal" in answer:
                raise Refusal(*_adapter(tuple[ErrorCode, str]).validate_python(answer["refusal"]))
            result: T = _adapter(shape).validate_python(answer["result"])
            return result
        except (ValueError, KeyError):
            raise TabFailed("a helper cell", f"the answer to {errand} cannot be read") from None


@cache
def _steward() -> str:
    """A zip that Python can run. It is a process of its own, so that the kernel stays as it was."""
    package, content = resources.files("cellwright"), io.BytesIO()
    with zipfile.ZipFile(content, "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr(
            "__main__.py", package.joinpath("runtimes/worker/tab_main.py").read_bytes()
        )
        for folder in ("", "runtimes/", "runtimes/worker/"):
            archive.writestr(f"cellwright/{folder}__init__.py", "")
        for name in _STEWARD:
            archive.writestr(f"cellwright/{name}.py", package.joinpath(f"{name}.py").read_bytes())
    return base64.b64encode(content.getvalue()).decode()
