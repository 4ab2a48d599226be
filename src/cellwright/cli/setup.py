"""`cellwright setup`: the configuration on stdout, and where it goes on stderr."""

import json
import os
import shlex
import sys
from argparse import Namespace

from cellwright.settings import DESCRIPTIONS, configuration_file, resolve

_PLACES = {
    "claude-code": "Run this in your project:",
    "claude-desktop": "Add this to claude_desktop_config.json (Settings, Developer, Edit Config):",
    "codex": "Add this to ~/.codex/config.toml:",
    "cursor": "Add this to .cursor/mcp.json in your project:",
    "gemini-cli": "Add this to .gemini/settings.json in your project:",
    "vs-code": "Add this to .vscode/mcp.json in your project:",
}

_HOLDING_SECRETS = ("jupyter", "stores")


def launch_command(values: dict[str, str]) -> list[str]:
    """The server's command, with settings as flags: clients drop variables and start anywhere."""
    script = os.path.join(os.path.dirname(sys.executable), "cellwright")
    command = [script] if os.path.exists(script) else [sys.executable, "-P", "-m", "cellwright"]
    command.append("mcp")
    settings = resolve(values).to_json()
    for name in DESCRIPTIONS:
        # Any user can read a command line, and a server's URL holds its token.
        if name == "root" or (name in values and name not in _HOLDING_SECRETS):
            value = settings[name.replace("-", "_")]
            command += [f"--{name}", ",".join(value) if name == "toolsets" else str(value)]
    return command


def setup(options: Namespace, values: dict[str, str]) -> None:
    program, *arguments = command = launch_command(values)
    server = {"command": program, "args": arguments}
    for name in filter(values.__contains__, _HOLDING_SECRETS):
        print(f"`{name}` is left out. Keep it in {configuration_file()}.", file=sys.stderr)
    print(_PLACES[options.client], file=sys.stderr)
    if options.client == "claude-code":
        print(shlex.join(["claude", "mcp", "add", "cellwright", "--", *command]))
    elif options.client == "codex":
        # JSON's strings and arrays are valid TOML too.
        lines = [
            f"{key} = {json.dumps(value, ensure_ascii=False)}" for key, value in server.items()
        ]
        print("\n".join(["[mcp_servers.cellwright]", *lines]))
    elif options.client == "vs-code":
        print(json.dumps({"servers": {"cellwright": {"type": "stdio", **server}}}, indent=2))
    else:
        print(json.dumps({"mcpServers": {"cellwright": server}}, indent=2))
