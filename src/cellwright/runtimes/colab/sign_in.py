"""A sign-in in two steps: a link for the person, then the code that Google gives them."""

import asyncio

from cellwright.errors import Refusal
from cellwright.runtimes.api.launch import Progress
from cellwright.runtimes.colab.accounts import Accounts, check_name, sign_in_needed
from cellwright.runtimes.colab.official_cli import CliSignIn
from cellwright.runtimes.colab.own_client import OwnClientSignIn
from cellwright.settings import Settings
from cellwright.text import duration

LINK_SECONDS = 15 * 60


class ColabSignIn:
    """One sign-in that is under way, through Google's CLI or the user's own OAuth client."""

    def __init__(
        self, settings: Settings, account: str, progress: Progress = lambda _: None
    ) -> None:
        check_name(account)
        self._accounts = Accounts(settings)
        if self._accounts.uses_adc(account):
            raise sign_in_needed(account, True, "uses Application Default Credentials")
        method = OwnClientSignIn if settings.colab_oauth_config else CliSignIn
        self._method: OwnClientSignIn | CliSignIn = method(settings)
        self.instruction = self._method.instruction
        self.phase = "starting"
        self.link: str | None = None
        self._progress = progress
        self._first_step_over = asyncio.Event()
        # Its result is the reason for a failure, or None.
        self.outcome = asyncio.create_task(self._run(account))

    async def wait_for_link(self) -> None:
        """Waits until the link is ready, or the attempt to get one has failed."""
        await self._first_step_over.wait()

    def _set_phase(self, phase: str) -> None:
        self.phase = phase
        self._progress(phase)

    def give(self, code: str) -> None:
        """Takes the person's code, less any whitespace and quotes that came with pasting it."""
        if not self._method.code.done():
            self._method.code.set_result("".join(code.split()).strip("'\"`"))

    async def _run(self, account: str) -> Refusal | None:
        try:
            self.link = await self._method.link(self._set_phase)
            self._first_step_over.set()
            code = await asyncio.wait_for(self._method.code, LINK_SECONDS)
            self._accounts.store(account, await self._method.redeem(code))
        except TimeoutError:
            return Refusal("needs_sign_in", f"The link expired after {duration(LINK_SECONDS)}.")
        except Refusal as refusal:
            return refusal
        finally:
            self._method.close()
            self._first_step_over.set()
        return None
