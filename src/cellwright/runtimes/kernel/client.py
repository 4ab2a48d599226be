"""The Jupyter protocol over any channel: requests, their replies, and the kernel's end."""

import ast
import asyncio
import json
import signal
import uuid
from collections.abc import Callable
from datetime import UTC, datetime
from typing import Any, Literal

from cellwright.guest.constants import FILLED_SHARED_MEMORY, WATCHER_DIED
from cellwright.runtimes.api.kernel import ChannelName, Kernel, Message
from cellwright.runtimes.code_bundle import calling, loading

_HOOK_MODULES = (
    "kernel.socket_folder",
    *("kernel.message_limits", "kernel.describe", "kernel.last_outcome", "kernel.colab"),
    *("kernel.package_path", "kernel.pip_magic", "kernel.no_terminal", "secret_values"),
)
_LATE_OUTPUT_SECONDS = 0.1
_SHUTDOWN_SECONDS = 2


class KernelDied(Exception):
    """The kernel has ended. The text says how."""


class GuestFailed(Exception):
    """Guest code raised, or its answer was not what it sends."""


def evaluation(expression: str) -> Message:
    """The content of a request that leaves no trace in the kernel's history."""
    return {"code": "", "silent": True, "user_expressions": {"answer": expression}}


def answer_in(reply: Message) -> Any:
    answer: Message = reply.get("user_expressions", {}).get("answer", reply)
    if answer.get("status") != "ok":
        raise GuestFailed(f"{answer.get('ename')}: {answer.get('evalue')}")
    try:
        return json.loads(ast.literal_eval(answer["data"]["text/plain"]) or "null")
    except (KeyError, TypeError, ValueError, SyntaxError) as error:
        raise GuestFailed("the kernel's answer cannot be read") from error


def new_message(
    session: str,
    message_type: str,
    content: dict[str, Any],
    message_id: str | None = None,
    metadata: dict[str, Any] | None = None,
) -> Message:
    header = {
        "msg_id": message_id or uuid.uuid4().hex,
        "msg_type": message_type,
        "session": session,
        "username": "cellwright",
        "date": datetime.now(UTC).isoformat(),
        "version": "5.3",
    }
    return {"header": header, "parent_header": {}, "metadata": metadata or {}, "content": content}


def describe_exit(code: int | None) -> str:
    if code is None:
        return "cause unknown"
    if code == WATCHER_DIED:
        return "its file watcher ended, so it was stopped before any file could change unseen"
    if code == FILLED_SHARED_MEMORY:
        return "its files in /dev/shm passed their limit, and are removed; use $TMPDIR for such"
    if code >= 0:
        return f"exit code {code}"
    if code == -signal.SIGKILL:
        return "SIGKILL, often the sign of too little memory"
    return next((sign.name for sign in signal.Signals if sign == -code), f"signal {-code}")


def _times_of(reply: Message) -> list[float] | None:
    """When the kernel began and finished a request, by its own machine's clock."""
    try:
        moments = reply["metadata"]["started"], reply["header"]["date"]
        return [datetime.fromisoformat(str(moment)).timestamp() for moment in moments]
    except (KeyError, TypeError, ValueError, OverflowError):
        return None


class KernelClient:
    """Sends requests to one kernel, and passes its other messages to `on_message`."""

    def __init__(self, kernel: Kernel, on_message: Callable[[Message], None]) -> None:
        self.kernel = kernel
        self.on_message = on_message
        self._session = uuid.uuid4().hex
        self._replies: dict[str, asyncio.Future[Message]] = {}
        self._idles: dict[str, asyncio.Future[None]] = {}
        self._is_subscribed = asyncio.Event()
        kernel.channel.listen(self._receive)
        self.death = asyncio.create_task(self._watch())

    async def _watch(self) -> str:
        try:
            code = await self.kernel.process.ended()
            # Its last output may still be on the way.
            await asyncio.sleep(_LATE_OUTPUT_SECONDS)
            await self.kernel.channel.finish_reading()
            return describe_exit(code)
        finally:
            self.kernel.channel.close()

    def _receive(self, message: Message) -> None:
        if "consent" in message:
            self.on_message(message)
            return
        message_type, parent = message["msg_type"], message["parent_header"].get("msg_id")
        if message_type.endswith("_reply"):
            if (reply := self._replies.get(parent)) and not reply.done():
                reply.set_result({**message["content"], "machine_times": _times_of(message)})
        elif message_type == "status":
            self._is_subscribed.set()
            idle = self._idles.get(parent)
            if idle and not idle.done() and message["content"]["execution_state"] == "idle":
                idle.set_result(None)
        else:
            self.on_message(message)

    async def send(
        self,
        channel: ChannelName,
        message_type: str,
        content: dict[str, Any],
        message_id: str | None = None,
        metadata: dict[str, Any] | None = None,
    ) -> None:
        message = new_message(self._session, message_type, content, message_id, metadata)
        await self.kernel.channel.send(channel, message)

    async def _while_alive(self, future: asyncio.Future[Any], timeout: float | None = None) -> None:
        await asyncio.wait((future, self.death), timeout=timeout, return_when="FIRST_COMPLETED")
        if self.death.done() and not future.done():
            raise KernelDied(self.death.result())

    async def _request(self, message_type: str, content: dict[str, Any]) -> Message:
        message_id = uuid.uuid4().hex
        reply: asyncio.Future[Message] = asyncio.Future()
        self._replies[message_id] = reply
        try:
            await self.send("shell", message_type, content, message_id)
            await self._while_alive(reply)
            return reply.result()
        finally:
            self.kernel.channel.cancel_request(message_id)
            del self._replies[message_id]

    async def get_ready(self, start_folder: str) -> None:
        """Returns once the kernel is idle, its output reaches us, and our hooks are in place."""
        # Output that is published before our subscription arrives is lost, so ask until some comes.
        while not self._is_subscribed.is_set():
            await self._request("kernel_info_request", {})
        # A person's kernel has them already, and installs them for one request at a time.
        if not self.kernel.channel.is_shared:
            await self.load(*_HOOK_MODULES, install=True)
        await self.ask("kernel.workspace_folder", "locate", start_folder)

    async def load(self, *modules: str, install: bool = False) -> None:
        """Sends modules, named from below guest/, with all that they import."""
        await self._evaluate(loading(*(f"guest.{name}" for name in modules), install=install))

    async def ask(self, module: str, function: str, *arguments: str) -> Any:
        """Call a guest function. Waits for any cell that is running."""
        return await self._evaluate(calling(f"guest.{module}", function, *arguments))

    async def enquire(self, about: Literal["complete", "inspect"], content: Message) -> Message:
        return await self._request(f"{about}_request", content)

    async def _evaluate(self, expression: str) -> Any:
        return answer_in(await self._request("execute_request", evaluation(expression)))

    async def execute(
        self,
        message_id: str,
        code: str,
        label: str,
        *,
        counted: bool,
        allow_input: bool,
        metadata: Message | None = None,
    ) -> Message:
        """The content of the reply, once all of the output has come too."""
        loop = asyncio.get_running_loop()
        reply = self._replies[message_id] = loop.create_future()
        idle = self._idles[message_id] = loop.create_future()
        request = {
            "code": code,
            "silent": False,
            "store_history": counted,
            "allow_stdin": allow_input,
            # The queue is ours. This would make the kernel drop the request that follows.
            "stop_on_error": False,
        }
        try:
            metadata = {**(metadata or {}), "cellId": label}
            await self.send("shell", "execute_request", request, message_id, metadata)
            await self._while_alive(idle)
            # An interrupt that lands in the kernel's own code leaves no reply at all.
            if not reply.done():
                await self._while_alive(reply, timeout=2)
                await self.kernel.channel.finish_reading()
            return reply.result() if reply.done() else {"status": "error"}
        finally:
            del self._replies[message_id], self._idles[message_id]

    async def shut_down(self, politely: bool) -> None:
        """Ends the kernel. If `politely`, it first gets a short time to flush its open files."""
        if politely and not self.death.done():
            await self.send("control", "shutdown_request", {"restart": False})
            await asyncio.wait([self.death], timeout=_SHUTDOWN_SECONDS)
        self.kernel.process.kill()
        await asyncio.wait([self.death], timeout=_SHUTDOWN_SECONDS)
        # If even its supervisor is stuck, let go: the lost lease ends it once it moves again.
        self.kernel.process.detach()
        await asyncio.wait([self.death])
