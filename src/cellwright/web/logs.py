"""The server's log: one JSON object a line, on standard error."""

import json
import logging
from collections.abc import Set
from datetime import UTC, datetime

from cellwright.redaction import Redactor

_events = logging.getLogger("cellwright.serve")


def log_event(event: str, level: int = logging.INFO, /, **facts: object) -> None:
    _events.log(level, event, extra={"facts": {"event": event, **facts}})


def log_sign_in(subject: str | None, **facts: object) -> None:
    log_event("signed_in" if subject else "sign_in_refused", subject=subject, **facts)


class _JsonLines(logging.Formatter):
    def __init__(self, secrets: Set[str]) -> None:
        super().__init__()
        self._redactor = Redactor(secrets, "[secret]")

    def format(self, record: logging.LogRecord) -> str:
        said = {"event": "message", "logger": record.name, "message": record.getMessage()}
        facts = {
            "time": datetime.fromtimestamp(record.created, UTC).isoformat(timespec="milliseconds"),
            "level": record.levelname.lower(),
            **getattr(record, "facts", said),
        }
        if record.exc_info:
            facts["exception"] = self.formatException(record.exc_info)
        return json.dumps(self._redactor.redact(facts))


def log_as_json(secrets: Set[str]) -> None:
    handler = logging.StreamHandler()
    handler.setFormatter(_JsonLines(secrets))
    # Below warnings, libraries log whole URLs.
    logging.basicConfig(level=logging.WARNING, handlers=[handler], force=True)
    logging.captureWarnings(True)
    _events.setLevel(logging.INFO)
