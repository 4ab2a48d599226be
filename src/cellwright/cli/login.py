"""`cellwright login`: the same sign-in as authorize_account, at a terminal."""

import asyncio
import sys
import threading
from argparse import Namespace

from cellwright.errors import Refusal
from cellwright.runtimes.colab.sign_in import ColabSignIn
from cellwright.settings import Settings, resolve


def login(options: Namespace, values: dict[str, str]) -> None:
    settings = resolve(values)
    account = options.account or settings.colab_account
    asyncio.run(_sign_in(settings, account))
    print(f"The account {account} is signed in. `cellwright doctor --colab` tries it.")


async def _sign_in(settings: Settings, account: str) -> None:
    sign_in = ColabSignIn(settings, account, lambda phase: print(f"… {phase}", file=sys.stderr))
    await sign_in.wait_for_link()
    if sign_in.link:
        print(f"Open this link within 15 minutes, and tick every box:\n\n{sign_in.link}\n")
        print(f"{sign_in.instruction}. Paste it here: ", end="", flush=True)
        loop = asyncio.get_running_loop()

        def read_code() -> None:
            # Unbuffered, so that this thread holds no lock when the browser finishes first.
            with open(0, "rb", buffering=0, closefd=False) as typed:
                code = next(filter(bytes.strip, typed), b"").decode(errors="replace")
            if code or not settings.colab_oauth_config:
                loop.call_soon_threadsafe(sign_in.give, code)

        threading.Thread(target=read_code, daemon=True).start()
    if failure := await sign_in.outcome:
        raise Refusal(failure.code, f"{failure.message} Run `cellwright login` again.")
