"""What a local process is connected to: the proxy's doorman, and a reader of its output."""

import asyncio
import codecs
from collections.abc import Callable

from cellwright.runtimes.api.sandbox import EgressPolicy


class EgressSlot(EgressPolicy):
    """Shut until it has a doorman, which a spare kernel gets only with its workspace."""

    egress_policy: EgressPolicy | None = None

    def refusal_of(self, host: str, port: int) -> str | None:
        if self.egress_policy:
            return self.egress_policy.refusal_of(host, port)
        return f"{host}:{port} is blocked, as no policy is in force. Run the code again."

    def refusal_of_address(self, host: str, port: int, address: str) -> str | None:
        if self.egress_policy:
            return self.egress_policy.refusal_of_address(host, port, address)
        return self.refusal_of(host, port)

    def note_refused_index(self) -> None:
        if self.egress_policy:
            self.egress_policy.note_refused_index()


class TextPipe(asyncio.Protocol):
    def __init__(self, on_output: Callable[[str], None]) -> None:
        self._on_output = on_output
        self._decoder = codecs.getincrementaldecoder("utf-8")("replace")
        self.closed: asyncio.Future[None] = asyncio.get_running_loop().create_future()

    def data_received(self, data: bytes) -> None:
        self._on_output(self._decoder.decode(data))

    def connection_lost(self, exc: Exception | None) -> None:
        self.closed.set_result(None)
