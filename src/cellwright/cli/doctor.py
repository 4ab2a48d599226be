"""`cellwright doctor`: tries each thing that the main job needs."""

import asyncio
import json
import os
import shlex
import shutil
import sys
import tempfile
from argparse import Namespace
from collections.abc import Callable, Iterator
from contextlib import closing
from functools import partial
from pathlib import Path
from typing import Literal

from cellwright import __version__
from cellwright.cli.daemon_client import items_of
from cellwright.cli.doctor_colab import doctor_colab
from cellwright.core.access.caller import OPERATOR
from cellwright.core.access.policy_file import load_policy
from cellwright.core.machines.launcher import default_python
from cellwright.daemon.link import connect
from cellwright.errors import Refusal
from cellwright.runtimes.api.launch import Launch
from cellwright.runtimes.api.provider import MachineRequest
from cellwright.runtimes.api.python import BrokenPython, PythonNotAllowed, PythonTrust
from cellwright.runtimes.colab.accounts import Accounts
from cellwright.runtimes.local.provider import LocalProvider
from cellwright.runtimes.local.sandbox import NotAgreed, assess
from cellwright.runtimes.local.sandbox_selection import find_level
from cellwright.runtimes.registry import Providers
from cellwright.runtimes.worker.hardware import host_hardware
from cellwright.settings import Settings, resolve
from cellwright.store.damage import damaged
from cellwright.store.recovery.check import find_damage
from cellwright.store.recovery.replacing import STORE
from cellwright.text import shorten, size

Finding = tuple[Literal["ok", "note", "problem"], str]
_LOW_DISK_BYTES = 1_000_000_000
_PROBE_SECONDS = 60
_PROBE = (
    "import sys, ipykernel; "
    "print('Python', sys.version.split()[0], 'ipykernel', ipykernel.__version__)"
)


def _platform(settings: Settings) -> Finding:
    running = f"Cellwright {__version__}, Python {sys.version.split()[0]}, {sys.platform}"
    if sys.platform == "linux":
        return "ok", running
    return "note", f"{running}. Only Linux is tested; the sandbox is proved at each start."


def _root(settings: Settings) -> Finding:
    if os.access(settings.root, os.W_OK):
        return "ok", str(settings.root)
    return "problem", f"{settings.root} is read-only, so no notebook can be saved. Use --root."


def _daemon(settings: Settings) -> Finding:
    with closing(connect(settings, "control", "doctor")):
        return "ok", f"answers, with the policy {settings.policy} and its store in {settings.home}"


def _store(settings: Settings) -> Finding:
    if damage := find_damage(settings.home / STORE, settings.home):
        raise damaged(damage)
    (left,) = items_of(settings, "gc", dry_run=True)
    if not left["unclaimed_files"]:
        return "ok", "whole"
    return "note", (
        f"whole, but {size(left['unclaimed_bytes'])} in the home were left by another store.db. If "
        "that was lost, `cellwright restore FILE` puts a copy of it back, and with no copy "
        "`cellwright recover` rebuilds it. `cellwright gc --unclaimed` frees what is left."
    )


def _disk(settings: Settings) -> Finding:
    free = shutil.disk_usage(settings.home).free
    if free < _LOW_DISK_BYTES:
        return "problem", f"only {size(free)} free at {settings.home}. Free some, or use --home."
    return "ok", f"{size(free)} free"


def _runtime(settings: Settings) -> Finding:
    Providers(settings.home).get(settings.runtime)
    return "ok", settings.runtime


def _kernel(settings: Settings) -> Finding:
    provider, python = LocalProvider(settings.home), default_python(settings, ".")
    if python is None and not provider.base.is_built:
        return "note", "the base environment is built on first use, from your package index"
    name = python or provider.base.python
    trust = PythonTrust(settings.root, settings.python, settings.environment)
    launch = Launch(python, ".", 0, trust=trust, may_lack_sandbox=lambda: bool(_consent(settings)))
    try:
        said = asyncio.run(_probe(provider, launch, name))
    except NotAgreed:
        return "note", f"{name} is not tried, as there is no sandbox to try it in"
    except PythonNotAllowed as refused:
        return "note", f"{name} leads to {refused.place}, which is used once you have approved it"
    except BrokenPython as broken:
        return "problem", f"{broken} Make it anew, or name another with --python."
    except TimeoutError:
        return "problem", f"{name} gave no answer in {_PROBE_SECONDS} s. See that it starts."
    if said.startswith("Python "):
        return "ok", f"{name}: {said.removeprefix('Python ')}"
    if python and said.endswith("No module named 'ipykernel'"):
        return "note", f"{name} has no ipykernel, so one is supplied from your package index"
    fix = "Repair it, or name another with --python" if python else f"Remove {provider.base.folder}"
    return "problem", f"{name} cannot import ipykernel ({shorten(said, 200)}). {fix}."


async def _probe(provider: LocalProvider, launch: Launch, python: str) -> str:
    """Returns the probe's last line. It runs sandboxed, as code may have changed that Python."""
    said: list[str] = []
    provider.home.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix="doctor-", dir=provider.home) as folder:
        machine = await provider.acquire(MachineRequest("local", Path(folder), None))
        command = shlex.join([python, "-c", _PROBE])
        process = await machine.start_shell(command, launch, lambda phase: None, said.append)
        try:
            await asyncio.wait_for(process.ended(), _PROBE_SECONDS)
        finally:
            process.kill()
    return "".join(said).strip().rpartition("\n")[2]


def _gpu(settings: Settings) -> Finding:
    gpus = host_hardware(settings.root)["gpus"]
    return ("ok", "; ".join(gpus)) if gpus else ("note", "none found by nvidia-smi")


def _colab(settings: Settings) -> Finding:
    if account := Accounts(settings).find(settings.colab_account):
        return "ok", f"a sign-in from {account.source}; `cellwright doctor --colab` tries it"
    return "note", "not signed in; `cellwright login` does that"


def _consent(settings: Settings) -> str | None:
    """What lets code run where no sandbox works, in words."""
    if load_policy(settings.policy).sandbox == "none":
        return "The policy says `sandbox: none`"
    for item in items_of(settings, "granted"):
        if item["kind"] == "no_sandbox" and item["subject"] == OPERATOR:
            return f"You have agreed to that, until `cellwright approve --revoke {item['id']}`"
    return None


def _sandbox(settings: Settings) -> Finding:
    level = find_level(settings.home)
    found = assess(level).sandbox
    if level.sandbox and level.sandbox.is_best:
        return "ok", found
    if not level.sandbox:
        found += f". {_consent(settings) or 'No code runs until you agree; the first run asks'}"
    if sys.platform != "linux":
        fix = (
            "Seatbelt cannot start inside another sandbox: if the daemon was started in one, run "
            "`cellwright shutdown`. Otherwise, use a remote runtime or Linux for untrusted work"
        )
    elif shutil.which("bwrap"):
        fix = (
            "bubblewrap needs user namespaces: on Ubuntu, load AppArmor's bwrap-userns-restrict "
            "profile; in a container, allow them in its seccomp and AppArmor profiles. Then run "
            "`cellwright shutdown`"
        )
    else:
        fix = (
            "For the best, install bubblewrap (`sudo apt install bubblewrap`, or your system's "
            "package) and run `cellwright shutdown`"
        )
    return "note", f"{found}. {fix}."


def _cluster(runtime: str, settings: Settings) -> Finding:
    from cellwright.runtimes.kubernetes.doctor import try_profile

    try:
        return "ok", f"{runtime}: {asyncio.run(try_profile(runtime, settings))}"
    except Refusal as refusal:
        return "problem", f"{runtime}: {refusal}"


_CHECKS: dict[str, Callable[[Settings], Finding]] = {
    "platform": _platform,
    "root": _root,
    "daemon": _daemon,
    "store": _store,
    "disk": _disk,
    "runtime": _runtime,
    "kernel": _kernel,
    "gpu": _gpu,
    "colab": _colab,
    "sandbox": _sandbox,
}


def _findings(settings: Settings) -> Iterator[dict[str, str]]:
    checks = list(_CHECKS.items())
    checks += [("cluster", partial(_cluster, runtime)) for runtime in settings.kubernetes_profiles]
    for name, check in checks:
        try:
            level, message = check(settings)
        except (Refusal, OSError) as failure:
            level, message = "problem", str(failure)
        yield {"check": name, "level": level, "message": message}


def doctor(options: Namespace, values: dict[str, str]) -> int:
    settings = resolve(values)
    if options.colab:
        return doctor_colab(options, settings)
    if options.drive or options.hold or options.transfer:
        raise Refusal("invalid_input", "--drive, --hold and --transfer go with --colab. Add it.")
    findings = []
    for finding in _findings(settings):
        findings.append(finding)
        if not options.json:
            print(f"{finding['level']:8}{finding['check']:12}{finding['message']}", flush=True)
    if options.json:
        print(json.dumps(findings, indent=2))
    return int(any(finding["level"] == "problem" for finding in findings))
