"""Carries Jupyter messages through a tab, which can only run its own cells.

A helper cell before each of ours tells the kernel what is coming, and one after it fetches the
kernel's own record of the output. So nothing depends on the page staying open in between.
"""

import asyncio
import logging
import time
from collections.abc import Callable, Coroutine
from contextlib import AsyncExitStack, suppress
from dataclasses import dataclass, field
from typing import Any

from pydantic import BaseModel

from cellwright import limits
from cellwright.errors import Refusal
from cellwright.guest.colab_tab.protocol import ASKING, SCRATCH
from cellwright.guest.constants import INSTALL_PROMPT
from cellwright.notebook.outputs import Output, stream
from cellwright.runtimes.api.kernel import Channel, ChannelName, Message, Process
from cellwright.runtimes.api.tab import same_text
from cellwright.runtimes.api.waits import waiting_for_person
from cellwright.runtimes.colab_tab.bridge import TabFailed, TabNotConnected
from cellwright.runtimes.colab_tab.output_delta import OutputDelta
from cellwright.runtimes.colab_tab.rpc_transport import HelperCells
from cellwright.runtimes.colab_tab.stopping import ManualStop
from cellwright.runtimes.colab_tab.tab import ColabTab
from cellwright.runtimes.kernel.client import KernelDied
from cellwright.tasks import in_background

_log = logging.getLogger(__name__)
_LOOK_SECONDS = 1
# So that looking at a cell with much output takes a tenth of the time at most.
_LOOK_PAUSE_FACTOR = 10
_ANSWER_THERE = "The cell asks for input, which only the person can give, in the Colab tab."


class _CellRecord(BaseModel):
    # None if the kernel has not seen the cell.
    reply: Message | None = None
    started: str | None = None
    ended: str | None = None
    outputs: list[Output] = []
    # Whether any other cell has run since ours was announced.
    saw_others: bool = False


@dataclass
class _Request:
    key: str
    content: Message
    metadata: Message
    begun: asyncio.Event = field(default_factory=asyncio.Event)
    task: asyncio.Task[None] | None = None


class TabChannel(Channel, Process):
    """Both the channel and the process of the tab's kernel. Ending it leaves that running."""

    is_shared = True

    def __init__(self, tab: ColabTab, helpers: HelperCells, kernel: str) -> None:
        self.kernel = kernel
        self._tab = tab
        self._helpers = helpers
        self._deliver: Callable[[Message], None] = lambda message: None
        self._requests: dict[str, _Request] = {}
        self.stop_strategy = ManualStop()
        self._evaluations: dict[str, asyncio.Task[str]] = {}
        self._input: asyncio.Future[str] = asyncio.Future()
        self._is_detached = asyncio.Event()

    def listen(self, on_message: Callable[[Message], None]) -> None:
        self._deliver = on_message

    async def send(self, channel: ChannelName, message: Message) -> None:
        key, kind = message["header"]["msg_id"], message["header"]["msg_type"]
        if kind == "shutdown_request" or self._is_detached.is_set():
            self.kill()
        elif channel == "stdin" and not self._input.done():
            self._input.set_result(message["content"]["value"])
        elif kind == "execute_request":
            request = self._requests[key] = _Request(key, message["content"], message["metadata"])
            work = self._evaluate if request.content["silent"] else self._execute
            request.task = in_background(self._answer(request, work))
        elif channel == "shell":
            # Completions are not worth a cell in the person's notebook.
            status = "ok" if kind == "kernel_info_request" else "error"
            self._emit(key, kind.replace("_request", "_reply"), {"status": status})
            self._emit(key, "status", {"execution_state": "idle"})

    def _emit(self, key: str, kind: str, content: Message, **more: Message) -> None:
        parent = {"msg_id": key}
        self._deliver({"msg_type": kind, "parent_header": parent, "content": content, **more})

    async def _answer(
        self, request: _Request, work: Callable[[_Request], Coroutine[Any, Any, _CellRecord]]
    ) -> None:
        try:
            record = await work(request)
        except KernelDied:
            self.kill()
            return
        except Exception as error:
            if not isinstance(error, Refusal):
                _log.exception("A request to a Colab tab failed")
            failure = {"ename": "TabError", "evalue": str(error), "traceback": [str(error)]}
            self._emit(request.key, "error", failure)
            record = _CellRecord(reply={"status": "error", **failure})
        finally:
            del self._requests[request.key]
        times = {"metadata": {"started": record.started}, "header": {"date": record.ended}}
        self._emit(request.key, "execute_reply", record.reply or {}, **times)
        self._emit(request.key, "status", {"execution_state": "idle"})

    async def _evaluate(self, request: _Request) -> _CellRecord:
        """Evaluates an expression. Identical requests share one call while the kernel is busy."""
        expression = request.content["user_expressions"]["answer"]
        if expression not in self._evaluations:
            asking = self._evaluations[expression] = asyncio.create_task(
                self._helpers.ask(str, "evaluate", expression, patient=True, kernel=self.kernel)
            )
            asking.add_done_callback(lambda _: self._evaluations.pop(expression))
            # Whoever asked may have given up.
            asking.add_done_callback(lambda _: asking.cancelled() or asking.exception())
        text = await asyncio.shield(self._evaluations[expression])
        answer = {"status": "ok", "data": {"text/plain": text}}
        return _CellRecord(reply={"status": "ok", "user_expressions": {"answer": answer}})

    async def _execute(self, request: _Request) -> _CellRecord:
        delta = OutputDelta(lambda output: self._emit(request.key, output["output_type"], output))
        spec = {
            "key": request.key,
            "content": request.content,
            "metadata": request.metadata,
            "seconds": self.stop_strategy.time_limits.get(request.key),
            "most_bytes": limits.TAB_OUTPUT_BYTES,
            "installs": await self._install_for(request),
        }
        async with self._helpers.for_a_cell():
            while True:
                await self._helpers.ask_in_turn(bool, "expect", spec, kernel=self.kernel)
                if record := await self._attempt(request, delta):
                    return record

    async def _install_for(self, request: _Request) -> dict[str, str]:
        """Does a cell's pip installs before it runs, as a request from it would go to the page."""
        code, answers = request.content["code"], {}
        if "pip" in code:
            for install in await self._helpers.ask(list[str], "installs", code, kernel=self.kernel):
                self._input = asyncio.Future()
                self._emit(request.key, "input_request", {"prompt": INSTALL_PROMPT + install})
                answers[install] = await self._input
        return answers

    async def _attempt(self, request: _Request, delta: OutputDelta) -> _CellRecord | None:
        """Runs the cell once. None if the tab went away and the cell is known not to have run."""
        async with AsyncExitStack() as stack:
            try:
                cell_id = await self._cell_for(request, stack)
            except TabNotConnected:
                return None
            request.begun.set()
            watch = asyncio.create_task(self._watch(cell_id, delta))
            stack.callback(watch.cancel)
            running = self._helpers.running = asyncio.create_task(self._tab.run(cell_id))
            running.add_done_callback(lambda _: running.cancelled() or running.exception())
            await asyncio.wait([running])
            if not (failure := running.exception()):
                watch.cancel()
            try:
                record = await self._helpers.ask_in_turn(
                    _CellRecord, "report", request.key, kernel=self.kernel
                )
            except (KernelDied, Refusal):
                if not failure:
                    delta.update(running.result())
                raise
        if record.reply:
            delta.update([output for output in record.outputs if "output_type" in output])
            return record
        if isinstance(failure, TabNotConnected) and not record.saw_others:
            return None
        if failure and not record.saw_others:
            raise failure
        if not failure:
            delta.update([*running.result(), stream("stderr", "[That is what the tab shows.]\n")])
        cause = "the kernel was not sent its code, as when a cell is edited or stopped just then"
        raise TabFailed("running the cell", cause)

    async def _cell_for(self, request: _Request, stack: AsyncExitStack) -> str:
        code = request.content["code"]
        if not request.content["store_history"]:
            return await stack.enter_async_context(self._tab.helper(f"{SCRATCH}\n{code}"))
        cell_id = await self._tab.place_cell(label := request.metadata["cellId"])
        async with self._tab.editing:
            cells = await self._tab.cells()
        if cell_id and any(cell.id == cell_id and same_text(cell.source, code) for cell in cells):
            return cell_id
        raise Refusal(
            "stale_revision",
            f"{label} did not run, as it was changed or deleted in the tab while it waited. "
            "Read it, and run it again if you still mean to.",
        )

    async def _watch(self, cell_id: str, delta: OutputDelta) -> None:
        pause, is_asking = float(_LOOK_SECONDS), False
        async with AsyncExitStack() as waiting:
            while True:
                await asyncio.sleep(pause)
                started, outputs = time.monotonic(), []
                with suppress(Refusal):
                    outputs = await self._tab.outputs_of(cell_id)
                pause = max((time.monotonic() - started) * _LOOK_PAUSE_FACTOR, _LOOK_SECONDS)
                signs = [o for o in outputs if o.get("data") in (ASKING, {"text/plain": ""})]
                # A page that was reloaded may show nothing of a cell that goes on.
                if real := [o for o in outputs if o not in signs and "output_type" in o]:
                    delta.update(real)
                was_asking, is_asking = is_asking, bool(signs) and signs[-1]["data"] == ASKING
                if is_asking and not was_asking:
                    waiting.enter_context(waiting_for_person(_ANSWER_THERE))
                elif not is_asking:
                    await waiting.aclose()

    async def wait_for_turn(self, message_id: str) -> None:
        if request := self._requests.get(message_id):
            await request.begun.wait()

    def cancel_request(self, message_id: str) -> bool:
        request = self._requests.get(message_id)
        return bool(
            request and request.task and not request.begun.is_set() and request.task.cancel()
        )

    async def ended(self) -> int | None:
        await self._is_detached.wait()
        return None

    def interrupt(self) -> None:
        """Does nothing, as only the person can interrupt a tab's kernel."""

    def kill(self) -> None:
        self._is_detached.set()

    detach = kill

    def close(self) -> None:
        self.kill()
        for task in [*(r.task for r in self._requests.values()), *self._evaluations.values()]:
            if task:
                task.cancel()
