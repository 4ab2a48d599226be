"""`Refusal`, the error for every expected failure, and its codes."""

from typing import Literal

ErrorCode = Literal[
    "invalid_input",
    "not_found",
    "stale_revision",
    "outside_root",
    "denied",
    "budget_exceeded",
    "too_large",
    "needs_sign_in",
    "runtime_unavailable",
    "runtime_lost",
    "gate_failed",
]


class Refusal(Exception):
    """An expected failure. The message names the cause and the next step."""

    def __init__(self, code: ErrorCode, message: str) -> None:
        super().__init__(message)
        self.code: ErrorCode = code
        self.message = message
