"""What is measured. Each subject's `run` executes one cell and checks its result."""

import base64
import os
import subprocess
import sys
from contextlib import AsyncExitStack
from importlib.metadata import version
from pathlib import Path

import nbformat
from jupyter_client import AsyncKernelManager
from mcp import Client, StdioServerParameters
from mcp.client.stdio import stdio_client
from uv import find_uv_bin

CODE, RESULT = "20_000 + 1234", "21234"


def install_jupymcp(folder):
    """Its kernels get the same pandas as ours."""
    if not any(folder.glob(f"lib/*/site-packages/pandas-{version('pandas')}.dist-info")):
        uv = [find_uv_bin(), "--quiet"]
        subprocess.run([*uv, "venv", "--clear", "--python", sys.executable, folder], check=True)
        install = ["pip", "install", "--compile-bytecode", "--python", folder / "bin/python"]
        same = [f"{name}=={version(name)}" for name in ("pandas", "numpy", "pyarrow")]
        subprocess.run([*uv, *install, "jupymcp==0.3.2", "ipykernel", *same], check=True)
    return folder / "bin"


def write_notebook(path, cells, images):
    notebook = nbformat.v4.new_notebook()
    for number in range(cells):
        data = {"text/plain": str(number)}
        if images:
            data["image/png"] = base64.b64encode(os.urandom(50_000)).decode()
        output = nbformat.v4.new_output("display_data", data)
        notebook.cells.append(nbformat.v4.new_code_cell(f"x = {number}\nx", outputs=[output]))
    nbformat.write(notebook, path)
    return path


class McpSubject:
    """Both servers are reached in the same way: the official client, over stdio."""

    async def __aenter__(self):
        self._stack = AsyncExitStack()
        program, *arguments = map(str, self.command)
        server = StdioServerParameters(command=program, args=arguments, env=self.environment)
        log = self._stack.enter_context(self.log.open("a"))
        self.client = await self._stack.enter_async_context(Client(stdio_client(server, log)))
        return self

    async def __aexit__(self, *_):
        await self._stack.aclose()


class Cellwright(McpSubject):
    name = "cellwright"

    def __init__(self, root, variables=None, policy="personal", spare=False):
        """With `spare`, as by default. Its start would disturb whatever is timed meanwhile."""
        self.home, self.log = root.parent / "home", root.parent / "stderr.log"
        program = Path(sys.executable).with_name("cellwright")
        self.command = [program, "--home", self.home, "--root", root, "--python", sys.executable]
        self.command += ["--policy", policy, "--spare-kernel", spare]
        self.environment = variables or {}
        self.calls = self.text_bytes = self.longest_reply = 0

    @property
    def daemon_pid(self):
        return int((self.home / "daemon.lock").read_text())

    def shut_down(self):
        subprocess.run([*map(str, self.command), "shutdown"], check=True, capture_output=True)

    async def call(self, tool, expected="ok", **arguments):
        result = await self.client.call_tool(tool, arguments)
        self.meta = result.meta["cellwright"]
        text, status = result.content[0].text, self.meta["status"]
        self.longest_reply = max(self.longest_reply, len(text.encode()))
        self.calls, self.text_bytes = self.calls + 1, self.text_bytes + len(text.encode())
        if status == "running" != expected:
            workspace = self.meta["workspace"]
            return await self.call("wait_for_run", expected, workspace=workspace, wait=50)
        assert status == expected, text
        return text

    async def open(self, path):
        await self.call("open_workspace", notebook=path.name)

    async def run(self, code=CODE, expected="ok"):
        text = await self.call("run_code", expected, code=code)
        assert CODE not in code or RESULT in text, text


class Jupymcp(McpSubject):
    name = "jupymcp"

    def __init__(self, root, programs):
        self.log = root.parent / "stderr.log"
        self.command = [programs / "jupymcp", "--transport", "stdio", "--workspace-root", root]
        self.environment = {"PATH": f"{programs}:{os.defpath}"}
        self._target = {}

    async def open(self, path):
        self._target = {"path": path.name}

    async def run(self, code=CODE):
        result = await self.client.call_tool("execute", {"code": code, **self._target})
        assert not result.is_error, result
        assert any(RESULT in getattr(block, "text", "") for block in result.content), result


class BareKernel:
    """A stock client and kernel. Nothing is saved."""

    async def __aenter__(self):
        self._manager = AsyncKernelManager()
        await self._manager.start_kernel(stderr=subprocess.DEVNULL)
        self._client = self._manager.client()
        self._client.start_channels()
        await self._client.wait_for_ready()
        return self

    async def __aexit__(self, *_):
        self._client.stop_channels()
        await self._manager.shutdown_kernel(now=True)

    async def run(self, code=CODE):
        messages = []
        reply = await self._client.execute_interactive(code, output_hook=messages.append)
        assert reply["content"]["status"] == "ok", reply
        assert CODE not in code or any(
            RESULT in str(one["content"].get("data")) for one in messages
        )
