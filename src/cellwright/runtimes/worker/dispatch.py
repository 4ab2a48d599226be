"""Performs an RPC call. The method `disk.find` is the function `find` of the module `disk`."""

from __future__ import annotations

import json
from dataclasses import asdict
from types import ModuleType
from typing import Any

from cellwright.errors import Refusal


class Dispatcher:
    """Serves the functions of some modules. runtimes/remote/rpc.py decodes its answers."""

    def __init__(self, *modules: ModuleType) -> None:
        self._modules = {module.__name__.rpartition(".")[2]: module for module in modules}

    def answer(self, method: str, arguments: list[Any]) -> tuple[str, bytes]:
        """JSON with either a `result` or a `refusal`. A result that is bytes comes beside it."""
        module, _, function = method.partition(".")
        try:
            result = getattr(self._modules[module], function)(*arguments)
            body, result = (result, None) if isinstance(result, bytes) else (b"", result)
            return json.dumps({"result": result}, default=asdict), body
        except Refusal as refusal:
            return json.dumps({"refusal": [refusal.code, refusal.message]}), b""
        except Exception as error:
            text = f"The remote machine failed at that: {error}. Fix it there, then try again."
            return json.dumps({"refusal": ["runtime_unavailable", text]}), b""
