"""Parses the command line. A client launches this for every session, so it imports little."""

import argparse
import importlib
import re
import sys
from collections.abc import Callable, Sequence
from typing import Any

from cellwright import __version__, settings
from cellwright.cli.clients import CLIENTS, client_name
from cellwright.errors import Refusal
from cellwright.settings.parsing import wants_http
from cellwright.settings.table import REPEATED, SWITCHES

_ALLOW_HOST = "for a secret that is a URL: also let the project's code connect to its host"


def _action_adder(
    top: argparse.ArgumentParser, module: str, parents: list[argparse.ArgumentParser]
) -> Callable[[str, str, str], argparse.ArgumentParser]:
    actions = top.add_subparsers(title="actions", metavar="ACTION")

    def action(name: str, function: str, summary: str) -> argparse.ArgumentParser:
        added = actions.add_parser(
            name, help=summary, description=summary, parents=parents, allow_abbrev=False
        )
        added.set_defaults(handler=f"{module}.{function}")
        return added

    return action


def _add_artifact_actions(top: argparse.ArgumentParser, shared: argparse.ArgumentParser) -> None:
    common = argparse.ArgumentParser(add_help=False, argument_default=argparse.SUPPRESS)
    for parser in (top, common):
        parser.add_argument("--json", action="store_true", help="print JSON")
        parser.add_argument("--owner", metavar="SUBJECT", help="whose, where several sign in")
    top.set_defaults(collection=None)
    action = _action_adder(top, "artifacts", [common, shared])
    listing = action("list", "list_artifacts", "list every version (the default)")
    listing.add_argument("collection", nargs="?", help="such as a workspace's name")
    add = action("add", "add", "register a file, and print its URI")
    add.add_argument("file")
    add.add_argument("--name", metavar="COLLECTION/PATH", help="default: uploads/ and its name")
    classes = ("public", "internal", "confidential", "restricted")
    add.add_argument("--class", dest="data_class", type=str.lower, choices=classes)
    get = action("get", "get", "copy a version out, checking its hash")
    trace = action("trace", "trace", "show what it was made from, and what uses it")
    remove = action("remove", "remove", "give up a version that nothing needs")
    for parser in (get, trace, remove):
        parser.add_argument("uri")
    get.add_argument("to", nargs="?", default=".", help="a file or a folder (default: here)")
    get.add_argument("--force", action="store_true", help="replace a different file")


def _add_secret_actions(top: argparse.ArgumentParser, shared: argparse.ArgumentParser) -> None:
    common = argparse.ArgumentParser(add_help=False, argument_default=argparse.SUPPRESS)
    for parser in (top, common):
        parser.add_argument("--json", action="store_true", help="print JSON")
        parser.add_argument("--subject", metavar="WHO", help="whose, on a team's server")
    action = _action_adder(top, "secret", [common, shared])
    action("list", "list_secrets", "list the names (the default)")
    setting = action("set", "set_secret", "set one, from a prompt or standard input")
    for parser in (setting, action("remove", "remove_secret", "remove one")):
        parser.add_argument("name", help="the variable that code gets, such as DATABASE_URL")
    setting.add_argument("--allow-host", action="store_true", help=_ALLOW_HOST)
    # Only to refuse it, without repeating it as argparse would.
    setting.add_argument("value", nargs="*", help=argparse.SUPPRESS)


def _add_parameter_flags(run: argparse.ArgumentParser) -> None:
    group = run.add_argument_group("parameters (each repeats; the notebook is left as it is)")
    pair: dict[str, Any] = {"nargs": 2, "metavar": ("NAME", "VALUE")}
    for flags, kind, summary in (
        (("-p", "--parameter"), pair, "a number, True, False, None, or else text"),
        (("-r", "--raw-parameter"), pair, "always text"),
        (("-f", "--parameters-file"), {"metavar": "FILE"}, "names and values, in YAML or JSON"),
    ):
        group.add_argument(*flags, action="append", default=[], help=summary, **kind)
    # argparse would take -1e-3 and -inf for flags.
    run._negative_number_matcher = re.compile(r"-(?:\.?\d|inf$)")


def _add_serving_flags(parser: argparse.ArgumentParser, is_main: bool) -> None:
    group = parser.add_argument_group("serving (also CELLWRIGHT_<NAME>, or config.toml)")
    for name, description in settings.SERVING_DESCRIPTIONS.items():
        kind: dict[str, Any] = {"metavar": "VALUE"}
        if name in REPEATED:
            kind["action"], description = "append", f"{description}; repeats"
        elif name in SWITCHES:
            # Before the command, a switch takes no value, or it would consume the command.
            kind = {"const": "true", **({"action": "store_const"} if is_main else {"nargs": "?"})}
            kind["metavar"] = "false"
        shown = argparse.SUPPRESS if is_main else description
        group.add_argument(f"--{name}", dest=name, default=argparse.SUPPRESS, help=shown, **kind)
    group.add_argument(
        "--workspace", dest="root", default=argparse.SUPPRESS, help=argparse.SUPPRESS
    )


def _add_setting_flags(parser: argparse.ArgumentParser, is_main: bool) -> None:
    title = "settings, for any command (also CELLWRIGHT_<NAME>, or config.toml)"
    # Elsewhere they would bury the command's own few flags.
    group = parser.add_argument_group(title, None if is_main else "`cellwright --help` lists them.")
    for name, description in settings.DESCRIPTIONS.items():
        shown = description if is_main else argparse.SUPPRESS
        # Without a default, so that a flag counts both before and after the command.
        group.add_argument(
            f"--{name}", dest=name, metavar="VALUE", default=argparse.SUPPRESS, help=shown
        )


def _parser() -> argparse.ArgumentParser:
    shared = argparse.ArgumentParser(add_help=False)
    _add_setting_flags(shared, is_main=False)
    parser = argparse.ArgumentParser(
        prog="cellwright",
        usage="cellwright [COMMAND] [--SETTING VALUE ...]",
        description="An MCP server that gives an AI agent a durable notebook to work in.",
        allow_abbrev=False,
    )
    parser.add_argument("--version", action="version", version=f"cellwright {__version__}")
    parser.set_defaults(handler=None)
    commands = parser.add_subparsers(title="commands", metavar="COMMAND", prog="cellwright")
    _add_setting_flags(parser, is_main=True)
    _add_serving_flags(parser, is_main=True)

    def command(name: str, handler: str, summary: str) -> argparse.ArgumentParser:
        added = commands.add_parser(
            name, help=summary, description=summary, parents=[shared], allow_abbrev=False
        )
        added.set_defaults(handler=handler)
        return added

    def repeated(to: argparse.ArgumentParser, flag: str, metavar: str, summary: str) -> None:
        to.add_argument(flag, action="append", default=[], metavar=metavar, help=summary)

    command("mcp", "mcp.relay_stdio", "serve MCP over stdio (the default)")
    _add_serving_flags(command("serve", "serve.serve", "serve MCP over HTTP"), is_main=False)
    token = command("token", "token.token", "mint, list or revoke tokens for one workspace")
    token.add_argument("workspace", nargs="?", help="it need not exist yet")
    usual = "notebook.read, notebook.edit and cell.execute"
    repeated(token, "--capability", "NAME", f"repeats (default: {usual})")
    token.add_argument("--expires", default="24h", metavar="TIME", help="like 30m (default: 24h)")
    token.add_argument("--list", action="store_true", help="list the tokens, without their secrets")
    token.add_argument("--revoke", metavar="ID", help="a token's id, or the token")
    demo = command("demo", "demo.command.demo", "play an agent: load, forecast, plot and publish")
    demo.add_argument("--data", metavar="CSV", help="dates first, amounts last (default: a sample)")
    run = command("run", "controls.run", "run a notebook from top to bottom")
    run.add_argument("notebook")
    repeated(run, "--input", "PATH", "run privately, with a copy of this file or folder; repeats")
    run.add_argument("--output", metavar="FILE", help="write the result here, not to the notebook")
    run.add_argument("--in-place", action="store_true", help="work in the project, or not at all")
    run.add_argument("--timeout", metavar="TIME", help="limit for each cell, such as 90 or 10m")
    _add_parameter_flags(run)
    run.add_argument("--publish", action="store_true", help="then check it, and leave a bundle")
    verify = command("verify", "verify.verify", "check that a notebook or a bundle runs again")
    verify.add_argument("target", nargs="?", metavar="NOTEBOOK_OR_BUNDLE")
    repeated(verify, "--input", "PATH", "a file or folder that it reads")
    verify.add_argument("--digest", metavar="SHA256", help="accept only a bundle with this digest")
    verify.add_argument(
        "--refetch",
        nargs="*",
        action="extend",
        metavar="NAME",
        help="run its sources for real, with these hosts and secrets, and say what has changed",
    )
    verify.add_argument("--timeout", metavar="TIME", help="limit for each cell, such as 90 or 10m")
    diff = command("diff", "diff.diff", "say what differs between two runs, and why")
    diff.add_argument("a", metavar="A", help="a bundle, its zip, or a notebook that has run")
    diff.add_argument("b", metavar="B", help="another, usually the later one")
    opening = command("open", "open.open_pages", "sign your browser in, and show the notebook")
    opening.add_argument("workspace", nargs="?", help="default: the only open one, or all")
    opening.add_argument("--print", action="store_true", help="only print the one-time link")
    opening.add_argument("--sign-out", action="store_true", help="end every browser's sign-in")
    listing = command("list", "controls.list_workspaces", "list workspaces")
    log = command("log", "controls.log", "show the event log")
    log.add_argument("workspace", nargs="?")
    log.add_argument("--type", help="such as cell, run or kernel.died")
    log.add_argument("--actor", help="agent, person, system or file")
    log.add_argument("--since", metavar="TIME", help="such as 2026-03-01 or 2026-03-01T12:00Z")
    log.add_argument("--jsonl", action="store_true", help="print JSON Lines")
    log.add_argument("--last", type=int, default=-1, metavar="N", help="only the latest events")
    close = command("close", "controls.close", "stop a workspace's kernel and release its machine")
    close.add_argument("workspace", nargs="?")
    close.add_argument("--release", metavar="NAME", help="a Colab runtime that we did not start")
    undo = command("undo", "controls.undo", "put back the project files that a run changed")
    undo.add_argument("run", nargs="?", help="such as r7 (default: the latest change not undone)")
    undo.add_argument("--workspace", dest="name", help="default: the last to change the root")
    relocate = command("relocate", "controls.relocate", "bring a moved project's work to this root")
    relocate.add_argument("old", metavar="OLD_PATH", help="where the project was")
    login = command("login", "login.login", "sign in to Google for Colab")
    login.add_argument("account", nargs="?", help="a name of your choice")
    approve = command("approve", "approve.approve", "list what waits for you, or settle it")
    approve.add_argument("id", nargs="?")
    approve.add_argument("--deny", action="store_true", help="refuse it")
    approve.add_argument(
        "--always", action="store_true", help="for a file or host: in every workspace of the root"
    )
    approve.add_argument("--granted", action="store_true", help="list what --always has allowed")
    approve.add_argument("--revoke", metavar="ID", help="end an approval")
    approve.add_argument(
        "--answer", metavar="TEXT", help="an answer or note; for a budget, how much more"
    )
    approve.add_argument("--allow-host", action="store_true", help=_ALLOW_HOST)
    secret = command("secret", "secret.list_secrets", "set, list and remove this root's secrets")
    _add_secret_actions(secret, shared)
    take = command("take-over", "controls.take_over", "pause the agent in a workspace")
    give = command("hand-back", "controls.hand_back", "let the agent carry on")
    give.add_argument("--note", metavar="TEXT", help="the agent's next reply opens with it")
    for either in (take, give):
        either.add_argument("workspace", nargs="?", help="default: the only one that fits")
    artifacts = command("artifacts", "artifacts.list_artifacts", "list, add, get and trace files")
    _add_artifact_actions(artifacts, shared)
    gc = command("gc", "artifacts.gc", "remove the artifacts that nothing refers to")
    gc.add_argument("--dry-run", action="store_true", help="only say what would go")
    gc.add_argument("--cache", action="store_true", help="empty the cell and download caches too")
    gc.add_argument("--unclaimed", action="store_true", help="and what a lost store left")
    for name, summary in (("backup", "copy the home to a file"), ("restore", "put a backup back")):
        command(name, f"home.{name}", summary).add_argument("file")
    command("recover", "home.recover", "repair a damaged store, or rebuild a lost one")
    setup = command("setup", "setup.setup", "connect an MCP client to this project")
    setup.add_argument("client", type=client_name, choices=list(CLIENTS))
    setup.add_argument("--write", action="store_true", help="edit its file, and do not just print")
    doctor = command("doctor", "doctor.doctor", "say what works here, and how to fix the rest")
    doctor.add_argument("--colab", action="store_true", help="try your account on a CPU machine")
    doctor.add_argument("--drive", action="store_true", help="also mount and flush your Drive")
    doctor.add_argument("--hold", metavar="TIME", help="also keep the machine idle, as for 70m")
    doctor.add_argument("--transfer", metavar="SIZE", help="of the file it sends (default: 60MB)")
    command("shutdown", "home.shutdown", "close every workspace and stop the daemon")
    for naming in (log, close, undo, token, opening, take, give):
        naming.add_argument("--subject", metavar="WHO", help="whose workspace, on a team's server")
    for lister in (token, verify, diff, listing, log, approve, gc, doctor):
        lister.add_argument("--json", action="store_true", help="print JSON")
    return parser


def main(arguments: Sequence[str] | None = None) -> None:
    options = _parser().parse_args(arguments)
    try:
        values = settings.given_values(vars(options))
        name = options.handler or ("serve.serve" if wants_http(values) else "mcp.relay_stdio")
        module, function = name.rsplit(".", 1)
        handler = getattr(importlib.import_module(f"cellwright.cli.{module}"), function)
        # A command gives its exit status, or None for success.
        sys.exit(handler(options, values))
    except Refusal as refusal:
        print(f"cellwright: {refusal.message}", file=sys.stderr)
        sys.exit(2)
    except BrokenPipeError:
        sys.exit(141)
    except OSError as error:
        print(f"cellwright: {error}. Fix that, or see `cellwright doctor`.", file=sys.stderr)
        sys.exit(2)
    except KeyboardInterrupt:
        sys.exit(130)
