"""Runs the installed `cellwright` command, and calls tools through the official MCP client."""

import json
import os
import signal
import subprocess
import sys
import time
import warnings
from contextlib import ExitStack, contextmanager, suppress
from functools import partial
from pathlib import Path

import nbformat
import psutil
from anyio.from_thread import start_blocking_portal
from mcp import Client, StdioServerParameters

CELLWRIGHT = str(Path(sys.executable).with_name("cellwright"))
REPOSITORY = Path(__file__).parents[2]
# Each that has answered `ok`. every_tool.py reads it.
TOOLS_USED = set()
_SETTINGS_PREFIXES = ("CELLWRIGHT_", "COLAB_CLI_MCP_", "MCP_")


def eventually(check, seconds=60):
    """Wait for something that happens off the request path. The deadline is no speed test."""
    deadline = time.monotonic() + seconds
    while True:
        started = time.monotonic()
        if result := check():
            return result
        assert started < deadline, "it never happened"
        # A check that starts a process must not take the cores from what it waits for.
        time.sleep(min(max(time.monotonic() - started, 0.05), 0.5))


def is_alive(pid):
    try:
        return psutil.Process(pid).status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


def processes_in(folder, namespace=None):
    """Their ids on the host, by the ids that they know themselves by in a sandbox.

    The spare kernel has the same folder and ids, so in a project also give the PID namespace.
    """
    found = {}
    for process in psutil.process_iter():
        with suppress(psutil.Error, OSError):
            is_inside = namespace in (None, os.readlink(f"/proc/{process.pid}/ns/pid"))
            if is_inside and process.cwd() == str(folder):
                status = Path(f"/proc/{process.pid}/status").read_text()
                found[int(status.partition("NSpid:")[2].splitlines()[0].split()[-1])] = process.pid
    return found


def until_file(name):
    """Cell code that holds the cell until the test creates a file."""
    return f"import os, time\nwhile not os.path.exists({str(name)!r}): time.sleep(0.02)\n"


def ask_for(agent, colab, runtime, **arguments):
    """Get as far as a machine, without the seconds that booting one takes."""
    held = colab.hold("data")
    reply = agent.call("open_workspace", runtime=runtime, wait=0, **arguments)
    assert reply.status == "running", reply
    assert held.reached.wait(60)
    return reply


def close(agent, **arguments):
    reply = agent.finish("close_workspace", **arguments)
    assert reply.status == "ok", reply
    return reply


def git(site, *arguments):
    identity = ["-c", "user.name=Tester", "-c", "user.email=tester@example.com"]
    env = {"PATH": site.env["PATH"], "HOME": str(site.root.parent), "GIT_CONFIG_NOSYSTEM": "1"}
    return subprocess.check_output(
        ["git", *identity, *arguments], cwd=site.root, env=env, text=True, stderr=subprocess.STDOUT
    )


def read_valid(path):
    with warnings.catch_warnings(action="error"):
        nbformat.validate(json.loads(path.read_text()))
    return nbformat.read(path, as_version=4)


def code_cell(source, cell_id=None, **fields):
    cell = {"cell_type": "code", "execution_count": None, "metadata": {}, "outputs": []}
    return {**cell, "source": source, **({"id": cell_id} if cell_id else {}), **fields}


def notebook_json(cells, minor=5, **metadata):
    fields = {"cells": cells, "metadata": metadata, "nbformat": 4, "nbformat_minor": minor}
    return json.dumps(fields, indent=1, ensure_ascii=False)


class Reply:
    """Holds every reply of every test to the promises that all replies make."""

    def __init__(self, result):
        self.result = result
        self.meta = result.meta["cellwright"]
        self.status = self.meta["status"]
        self.error = self.meta.get("error")
        self.text = "".join(block.text for block in result.content if block.type == "text")
        self.images = [block for block in result.content if block.type == "image"]
        assert len(self.text.encode()) <= 8000
        assert len(result.model_dump_json()) <= 1_000_000
        assert result.structured_content is None
        assert result.is_error == (self.status in ("error", "timed_out", "kernel_died", "refused"))
        assert isinstance(self.meta["stale"], list)
        assert "Cellwright itself failed" not in self.text

    @property
    def ran(self):
        return [cell["id"] for cell in self.meta["cells"]]

    def __contains__(self, text):
        # So that a whole line can be looked for, even the last.
        return text in f"{self.text}\n"

    def __repr__(self):
        return f"<{self.status} {self.error}: {self.text}>"


class Agent:
    """One MCP client. Its calls block, but for `start`."""

    def __init__(self, site, flags, mode, env, **client_options):
        self.site = site
        self.is_plain = not (flags or env or client_options)
        self._stack = ExitStack()
        flags, env = [*site.flags, *flags], {**site.env, **env}
        if site.in_process:
            self.portal, server = site.in_process.portal, site.in_process.connect(flags, env)
        else:
            self.portal = self._stack.enter_context(start_blocking_portal())
            command, *arguments = [*site.prefix, CELLWRIGHT, "mcp", *flags]
            server = StdioServerParameters(command=command, args=arguments, env=env)
        client = Client(server, mode=mode, **client_options)
        self.client = self._stack.enter_context(self.portal.wrap_async_context_manager(client))

    def leave(self):
        self.is_plain = False
        self._stack.close()

    def start(self, tool, progress=None, **arguments):
        call = partial(self.client.call_tool, tool, arguments, progress_callback=progress)
        return self.portal.start_task_soon(call)

    def call(self, tool, **arguments):
        result = self.start(tool, **arguments).result()
        self.site.said.append(result.model_dump_json())
        reply = Reply(result)
        if reply.status == "ok":
            TOOLS_USED.add(tool)
        return reply

    def finish(self, tool, **arguments):
        """Call, and wait for the end of whatever that starts."""
        reply = self.call(tool, **arguments)
        while reply.status == "running":
            run = {key: reply.meta[key] for key in ("workspace", "run")}
            text, reply = reply.text, self.call("wait_for_run", **run)
            reply.text = f"{text}\n{reply.text}"
        if reply.status == "ok":
            TOOLS_USED.add(tool)
        return reply

    def log(self, event_type):
        return self.ok("workspace_status", event_type=event_type).text

    def ok(self, tool, **arguments):
        reply = self.call(tool, **arguments)
        assert reply.status == "ok", reply
        return reply

    def refused(self, code, tool, /, **arguments):
        reply = self.call(tool, **arguments)
        assert (reply.status, reply.error) == ("refused", code), reply
        return reply

    def run(self, code, **arguments):
        reply = self.finish("run_code", code=code, wait=50, **arguments)
        assert reply.status == "ok", reply
        return reply

    def value(self, expression, **arguments):
        reply = self.run(f"print('<<', {expression}, '>>')", scratch=True, **arguments)
        return reply.text.rpartition("<< ")[2].partition(" >>")[0]

    def wait_to_see(self, text, **arguments):
        return eventually(
            lambda: text in (reply := self.call("wait_for_run", wait=0.1, **arguments)) and reply
        )

    def edit(self, *edits, **arguments):
        return self.ok("edit_cells", edits=list(edits), **arguments)

    def resource(self, uri):
        return json.loads(self.portal.call(self.client.read_resource, uri).contents[0].text)

    def tools(self):
        listing = self.portal.call(partial(self.client.list_tools, cache_mode="bypass"))
        return listing.tools

    def cell_ids(self):
        name = self.ok("workspace_status").meta["workspace"]
        return [cell["id"] for cell in self.resource(f"notebook://{name}")["cells"]]

    def folder(self):
        return Path(self.ok("workspace_status").meta["folder"])

    def host_pid(self, expression="__import__('os').getpid()"):
        asked = f"{expression}, __import__('os').readlink('/proc/self/ns/pid')"
        inner, namespace = self.value(asked).split()
        return processes_in(self.folder(), namespace)[int(inner)]

    def saved(self):
        """Close the workspace, and read its notebook."""
        path = self.ok("workspace_status").meta["manifest"]["notebook"]
        self.ok("close_workspace")
        return read_valid(self.site.root / path)


class Site:
    """A home and a root. Its agents start a relay, unless it is given an `InProcessDaemon`."""

    # With a spare, a daemon process starts one or two kernels in each test that nothing uses.
    has_spare = True

    def __init__(self, home, root, in_process=None):
        self.home, self.root, self.in_process = home, root, in_process
        self.env = {
            **{k: v for k, v in os.environ.items() if not k.startswith(_SETTINGS_PREFIXES)},
            "XDG_CONFIG_HOME": str(home.parent / "config"),
            # Never the sign-in of whoever runs the tests.
            "CELLWRIGHT_COLAB_ACCOUNT": "nobody",
            "FASTMCP_CHECK_FOR_UPDATES": "off",
        }
        self.env.pop("PYTHONDONTWRITEBYTECODE", None)
        if not (in_process or self.has_spare):
            self.env["CELLWRIGHT_SPARE_KERNEL"] = "false"
        # The Python is named, or each home would first install a base environment.
        self.flags = ["--home", str(home), "--root", str(root), "--python", sys.executable]
        # What each command, and so the daemon, is started under.
        self.prefix = []
        self.agents = []
        # Every reply, and all that commands printed.
        self.said = []

    def agent(self, *flags, mode="auto", env=None, **client_options):
        self.agents.append(Agent(self, flags, mode, env or {}, **client_options))
        return self.agents[-1]

    def agent_under(self, policy, *flags, **options):
        path = self.write(f"policy-{len(self.agents)}.yaml", policy)
        return self.agent("--policy", str(path), *flags, **options)

    def command(self, *arguments, expect=0, **options):
        assert not (self.in_process and "shutdown" in arguments), "mark the test as `relay`"
        done = subprocess.run(
            [*self.prefix, CELLWRIGHT, *self.flags, *map(str, arguments)],
            **{"env": self.env, "cwd": self.root, **options},
            capture_output=True,
            text=True,
        )
        self.said.append(done.stdout + done.stderr)
        assert done.returncode == expect, done.stdout + done.stderr
        assert "Traceback (most recent call last)" not in done.stderr
        return done

    def write(self, path, content):
        target = self.root / path
        target.parent.mkdir(parents=True, exist_ok=True)
        target.write_bytes(content if isinstance(content, bytes) else content.encode())
        return target

    @property
    def daemon_pid(self):
        return int((self.home / "daemon.lock").read_text())

    def kill_daemon(self, sign=signal.SIGKILL):
        pid = self.daemon_pid
        os.kill(pid, sign)
        eventually(lambda: not is_alive(pid))

    @contextmanager
    def without_room(self):
        """Every write of the daemon's fails, as on a full disk."""
        daemon = psutil.Process(self.daemon_pid)
        usual = daemon.rlimit(psutil.RLIMIT_FSIZE)
        daemon.rlimit(psutil.RLIMIT_FSIZE, (0, usual[1]))
        try:
            yield
        finally:
            daemon.rlimit(psutil.RLIMIT_FSIZE, usual)

    def assert_kept_secret(self, secrets):
        """From replies, commands, the event log, the daemon's log and notebooks."""
        self.command("log", "--json")
        files = [self.home / "daemon.log", *self.root.rglob("*.ipynb")]
        everything = "\n".join([*self.said, *(file.read_text() for file in files)])
        assert not [secret for secret in secrets if secret in everything]

    def close_workspaces(self):
        """Through an agent that is still here and has no policy of its own, or else a new one."""
        closer = next((agent for agent in self.agents if agent.is_plain), None) or self.agent()
        for manifest in closer.ok("list_workspaces").meta["workspaces"]:
            closer.call("close_workspace", workspace=manifest["workspace"])

    def leave(self):
        for agent in self.agents:
            agent.leave()
        if self.in_process:
            self.in_process.end_spare_kernel()


class BareClient:
    """Speaks JSON-RPC to the relay by hand, for what the SDK would not send or survive."""

    def __init__(self, site, version="2025-06-18", **capabilities):
        self.process = subprocess.Popen(
            [CELLWRIGHT, *site.flags], stdin=subprocess.PIPE, stdout=subprocess.PIPE, env=site.env
        )
        client = {"name": "bare", "version": "1"}
        self.send(
            0, "initialize", protocolVersion=version, capabilities=capabilities, clientInfo=client
        )
        self.greeting = self.receive()
        self.send_line('{"jsonrpc": "2.0", "method": "notifications/initialized"}')

    def send_line(self, line):
        self.process.stdin.write(line.encode() + b"\n")
        self.process.stdin.flush()

    def send(self, request_id, method, **params):
        message = {"jsonrpc": "2.0", "method": method, "params": params, "id": request_id}
        self.send_line(json.dumps(message))

    def call(self, request_id, tool, **arguments):
        self.send(request_id, "tools/call", name=tool, arguments=arguments)

    def receive_line(self):
        return self.process.stdout.readline()

    def receive(self):
        return json.loads(self.receive_line())

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.process.kill()
        self.process.communicate()
