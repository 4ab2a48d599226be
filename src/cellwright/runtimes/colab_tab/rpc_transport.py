"""RPC through a Colab tab, in one short-lived helper cell for each request.

The cell calls our guest code in the person's kernel, which passes RPC calls on to the worker.
"""

import asyncio
import base64
import secrets
import time
import zlib
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager, suppress
from typing import TypeVar

from pydantic import BaseModel

from cellwright import limits
from cellwright.errors import Refusal
from cellwright.guest.colab_tab.protocol import HELPER, MISSING, packed, unpacked
from cellwright.guest.loader import OtherVersion
from cellwright.notebook.outputs import Output
from cellwright.runtimes.api.waits import current_waits
from cellwright.runtimes.code_bundle import loading, reference, script
from cellwright.runtimes.colab_tab.bridge import TabFailed, TabNotConnected
from cellwright.runtimes.colab_tab.tab import ColabTab
from cellwright.runtimes.kernel.client import KernelDied
from cellwright.runtimes.remote.rpc import Rpc, decode

T = TypeVar("T")
_GUEST = "guest.colab_tab.rpc"
_WORKER = "runtimes.worker.tab_main"
# A failing cell makes the kernel drop those behind it, and a person may stop one of ours.
_ATTEMPTS = 4
_WAIT_SECONDS = 20
_LONGEST_ANSWER = 10 * limits.TAB_OUTPUT_BYTES


class TabKernelInfo(BaseModel):
    """What the tab's kernel reports once our code is in it. All but `kernel` is stored."""

    kernel: str
    python: str
    top: str
    layer: str
    # When the workspace first came to this disk.
    since_ns: int


class KernelBusy(Refusal):
    """No helper cell can run while another cell does."""

    def __init__(self, advice: str) -> None:
        cause = "The tab's kernel is busy with a cell, and this has to go through that kernel."
        super().__init__("runtime_unavailable", f"{cause} {advice}")


class RestartNeeded(Refusal):
    """The tab's kernel has another version's code, which only a restart takes out."""

    def __init__(self, next_step: str = "try again") -> None:
        super().__init__(
            "runtime_unavailable",
            "Another version of Cellwright has used the tab's kernel. Have the person choose "
            "Runtime > Restart session, which keeps the machine's files and loses its variables, "
            f"then {next_step}.",
        )


class _Missing(Exception):
    """The kernel lacks our code, or our worker."""


class HelperCells(Rpc):
    """Runs helper cells one at a time. `ask` calls guest code, and `call` the worker."""

    def __init__(
        self, tab: ColabTab, name: str, on_initialized: Callable[[TabKernelInfo], None]
    ) -> None:
        self._tab = tab
        self._name = name
        self._on_initialized = on_initialized
        self.kernel_info: TabKernelInfo | None = None
        # A kernel does one thing at a time, and so a waiting helper need not be in the page.
        self._turn = asyncio.Lock()
        # The page's call for our latest cell. The cell goes on even if we have left it.
        self.running: asyncio.Task[list[Output]] | None = None
        self._is_cells_turn = False
        self._answered = 0.0

    @property
    def has_just_answered(self) -> bool:
        return self.kernel_info is not None and time.time() < self._answered + _WAIT_SECONDS

    @asynccontextmanager
    async def for_a_cell(self) -> AsyncIterator[None]:
        """Holds the kernel's turn for one of our cells. Within it, use `ask_in_turn`."""
        async with self._turn:
            self._is_cells_turn = True
            try:
                yield
            finally:
                self._is_cells_turn = False

    async def ask(
        self,
        shape: type[T],
        function: str,
        *arguments: object,
        patient: bool | None = None,
        kernel: str | None = None,
    ) -> T:
        """Calls guest code. By default a job waits for a busy or closed tab; others are refused."""
        if patient is None:
            patient = (waits := current_waits.get()) is not None and not waits.is_over
        if not patient and not self._tab.is_open:
            raise TabNotConnected
        if not patient and (self._is_cells_turn or (self.running and not self.running.done())):
            raise KernelBusy("Call wait_for_run, then try again.")
        try:
            async with asyncio.timeout(None if patient else _WAIT_SECONDS), self._turn:
                return await self.ask_in_turn(
                    shape, function, *arguments, patient=patient, kernel=kernel
                )
        except TimeoutError:
            raise KernelBusy("This may yet be done when that cell ends; look again then.") from None

    async def ask_in_turn(
        self,
        shape: type[T],
        function: str,
        *arguments: object,
        patient: bool = True,
        kernel: str | None = None,
    ) -> T:
        """Like `ask`, with the turn held. Raises KernelDied if the kernel is not `kernel`."""
        for _ in range(_ATTEMPTS):
            if self.kernel_info is None:
                await self._initialize(patient)
            assert self.kernel_info
            if kernel not in (None, self.kernel_info.kernel):
                raise KernelDied("it was restarted")
            try:
                return await self._exchange(shape, function, arguments, patient)
            except _Missing:
                self.kernel_info = None
        raise TabFailed("a helper cell", "its kernel keeps being replaced")

    async def _initialize(self, patient: bool) -> None:
        with suppress(_Missing):
            guests = loading(_GUEST, install=True)
            code = base64.b64encode(zlib.compress(guests.encode())).decode()
            unpacking = f"__import__('zlib').decompress(__import__('base64').b64decode({code!r}))"
            first = f"__import__('builtins').exec({unpacking}, {{}})\n"
            call = "initialize", [script(_WORKER)]
            self.kernel_info = await self._exchange(TabKernelInfo, *call, patient, first)
            self._on_initialized(self.kernel_info)
            return
        raise TabFailed("a helper cell", "its kernel does not take our code")

    async def _exchange(
        self, shape: type[T], function: str, arguments: object, patient: bool, first: str = ""
    ) -> T:
        """Makes one call and collects its answer. Its id keeps a repeat from running twice."""
        call_id, answer, length = secrets.token_hex(8), "", 1
        while len(answer) < length:
            call = [] if answer else [function, arguments]
            request = packed([self._name, call_id, len(answer), *call])
            source = f"{HELPER}\n{first}{reference(_GUEST)}.serve({request!r})"
            piece, length = await self._run_helper(source, call_id, patient)
            answer, self._answered = answer + piece, time.time()
        try:
            found = unpacked(answer, _LONGEST_ANSWER)
            if "failure" in found:
                raise TabFailed("a helper cell", str(found["failure"]))
            return decode(shape, found)
        except (ValueError, KeyError, TypeError, zlib.error):
            raise TabFailed("a helper cell", "its output is cut or altered") from None

    async def _run_helper(self, source: str, call_id: str, patient: bool) -> tuple[str, int]:
        attempts, cause = 0, ""
        while attempts < _ATTEMPTS:
            if patient:
                await self._tab.wait_until_open()
            try:
                async with self._tab.helper(source) as cell_id:
                    outputs = await self._tab.run(cell_id)
            except TabNotConnected:
                if patient:
                    continue
                raise
            except TabFailed:
                if (attempts := attempts + 1) == _ATTEMPTS:
                    raise
                continue
            attempts, cause = attempts + 1, "it did not run"
            for output in outputs:
                data = output.get("data")
                words = str(data.get("text/plain")).split() if isinstance(data, dict) else []
                if words == [call_id, MISSING] or f"{_GUEST}'" in str(output.get("evalue")):
                    raise _Missing
                is_answer = len(words) == 3 and words[0] == call_id and words[1].isdecimal()
                if is_answer and int(words[1]) <= _LONGEST_ANSWER:
                    return words[2], int(words[1])
                if output.get("ename") == OtherVersion.__name__:
                    raise RestartNeeded
                if "ename" in output:
                    cause = f"{output['ename']}: {output.get('evalue')}"
        raise TabFailed("a helper cell", cause)

    async def call(
        self, shape: type[T], method: str, *arguments: object, patient: bool | None = None
    ) -> T:
        """Calls the worker. A slow call is polled, so that cells can run in between."""
        call_id, call = secrets.token_hex(8), [method, arguments]
        while not (answer := await self.ask(dict, "call_worker", call_id, *call, patient=patient)):
            call = []
        try:
            return decode(shape, answer)
        except ValueError:
            raise TabFailed("a helper cell", f"the answer to {method} cannot be read") from None
