"""Signing in through Google's own CLI, so that we ship none of its client credentials."""

import asyncio
import fcntl
import os
import re
import tempfile
from contextlib import suppress
from pathlib import Path

from cellwright.errors import Refusal
from cellwright.folder import remove_tree
from cellwright.runtimes.api.launch import Progress
from cellwright.runtimes.colab.accounts import TOKEN_FILE
from cellwright.runtimes.support.venvs import StepFailed, make_environment
from cellwright.settings import Settings
from cellwright.text import shorten

VERSION = "0.7.5"
_LINK = re.compile(rb"https://accounts\.google\.com/\S+")
_ANSWER_SECONDS = 40


class CliSignIn:
    """Runs the CLI, which waits at its prompt between the steps, as only it can redeem the code."""

    instruction = "Google then shows a code"

    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self._process: asyncio.subprocess.Process | None = None
        self._home: Path | None = None
        self.code: asyncio.Future[str] = asyncio.Future()

    async def link(self, progress: Progress) -> str:
        program = self._settings.executable or await _install(self._settings, progress)
        progress("starting the Colab CLI")
        # Its log holds every token, so only the sign-in itself is taken from this home.
        scratch = self._settings.home / "signing-in"
        scratch.mkdir(mode=0o700, parents=True, exist_ok=True)
        self._home = Path(tempfile.mkdtemp(dir=scratch))
        preferences = (self._home / TOKEN_FILE).with_name("settings.json")
        preferences.parent.mkdir(parents=True)
        preferences.write_text('{"enable_update_check": false}')
        variables = {**self._settings.variables, "HOME": str(self._home)}
        if certificates := variables.get("SSL_CERT_FILE"):
            variables["REQUESTS_CA_BUNDLE"] = certificates
        try:
            self._process = await asyncio.create_subprocess_exec(
                program,
                "sessions",
                cwd=self._home,
                env={"PATH": os.environ.get("PATH", os.defpath), **variables},
                stdin=asyncio.subprocess.PIPE,
                stdout=asyncio.subprocess.PIPE,
                stderr=asyncio.subprocess.STDOUT,
                umask=0o077,
                start_new_session=True,
            )
        except OSError as error:
            raise Refusal(
                "runtime_unavailable",
                f"{program} cannot be started: {error.strerror}. Fix the setting `executable`, "
                "or leave it out to have the Colab CLI installed.",
            ) from error
        assert self._process.stdout
        last = b""
        with suppress(TimeoutError):
            async with asyncio.timeout(_ANSWER_SECONDS):
                async for line in self._process.stdout:
                    if found := _LINK.search(line):
                        return found[0].decode()
                    last = line.strip() or last
        said = shorten(last.decode(errors="replace"), 300) or "nothing"
        raise Refusal(
            "runtime_unavailable",
            f"{program} gave no link to sign in with; it said {said}. It has to be the Colab CLI "
            f"{VERSION}.",
        )

    async def redeem(self, code: str) -> bytes:
        assert self._process
        assert self._home
        output = b""
        with suppress(TimeoutError):
            async with asyncio.timeout(_ANSWER_SECONDS):
                output, _ = await self._process.communicate(f"{code}\n".encode())
        if (self._home / TOKEN_FILE).exists():
            return (self._home / TOKEN_FILE).read_bytes()
        # What it printed can hold the code and tokens, so it is only searched.
        causes = {
            b"Scope has changed": "not every box was ticked on Google's page",
            b"invalid_grant": "the code is wrong, used, or from another link",
        }
        cause = next((v for k, v in causes.items() if k in output), "Google could not be reached")
        raise Refusal("needs_sign_in", f"The sign-in failed: {cause}.")

    def close(self) -> None:
        if self._process:
            with suppress(ProcessLookupError):
                self._process.kill()
        if self._home:
            remove_tree(self._home)


async def _install(settings: Settings, progress: Progress) -> str:
    folder = settings.home / "environments" / f"colab-cli-{VERSION}"
    folder.parent.mkdir(parents=True, exist_ok=True)
    python, marker = folder / "bin/python", folder / "complete"
    with folder.with_name(f"{folder.name}.lock").open("w") as lock:
        await asyncio.to_thread(fcntl.flock, lock, fcntl.LOCK_EX)
        if not (marker.exists() and python.exists()):
            progress(f"installing the Colab CLI {VERSION} (once)")
            wanted = [f"google-colab-cli=={VERSION}"]
            try:
                await make_environment(folder, ">=3.12", wanted, settings.variables)
            except StepFailed as failure:
                raise Refusal(
                    "runtime_unavailable",
                    f"The Colab CLI could not be installed: {failure}\nIt needs Python 3.12 and "
                    "your package index. Or install it yourself and name it in the setting "
                    "`executable`.",
                ) from None
            marker.touch()
    return str(folder / "bin/colab")
