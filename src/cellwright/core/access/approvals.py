"""Approvals and questions: requests that only a person can settle. No tool leads to `settle`."""

import asyncio
import hashlib
import json
import secrets
import time
from collections.abc import Container, Iterable
from contextlib import suppress
from dataclasses import replace
from typing import Any

from cellwright import limits
from cellwright.core.access.caller import PERSON, Caller, is_agent
from cellwright.errors import Refusal
from cellwright.store.records import Approval, ApprovalKind, Manifest
from cellwright.store.roots import RootChange
from cellwright.store.store import Store
from cellwright.tasks import Subscribers
from cellwright.text import byte_length, encodable, shorten, size

# Without a limit, code could bury the one request that matters under thousands.
_MOST_PENDING = 20
# The kinds that hold until they are revoked, and can be given for a whole root.
LASTING_KINDS = ("file", "host")
# It lasts too, and is always for the whole machine.
_FOR_THE_MACHINE = "no_sandbox"


def how_to_approve(approval: Approval) -> str:
    if is_only_for_good(approval):
        return f"A person can allow it with `cellwright approve {approval.id} --always`."
    for_good = ", adding --always for the whole project" if approval.kind in LASTING_KINDS else ""
    return f"A person can allow it with `cellwright approve {approval.id}`{for_good}."


def is_only_for_good(approval: Approval) -> bool:
    """Whether a command asked for it, so that there is no workspace for it to hold in."""
    return approval.kind in LASTING_KINDS and approval.workspace is None


def holds_up(approval: Approval, workspace: str | None) -> bool:
    """Whether work in the workspace with this id may be waiting for it."""
    return approval.workspace == workspace or approval.kind == _FOR_THE_MACHINE


def takes_a_note(approval: Approval) -> bool:
    """Whether there is an agent to read a note that comes with the decision."""
    return bool(approval.workspace) or (is_agent(approval.actor) and not is_only_for_good(approval))


class Approvals:
    """Stores requests and their decisions, and wakes whoever waits for one."""

    def __init__(self, store: Store) -> None:
        self._store = store
        self._changed: asyncio.Future[None] | None = None
        self._untold = {approval.id: approval for approval in store.approvals.with_untold_note()}
        # Called before a decision is stored. A Refusal from it leaves the request as it was.
        self.on_settling = Subscribers[Approval]()
        # Called once a decision is stored, changed or revoked.
        self.on_settled = Subscribers[Approval]()
        # Called once the answer to a question is stored.
        self.on_answered = Subscribers[Approval]()

    def find(self, scope: str, kind: ApprovalKind, details: dict[str, Any]) -> Approval | None:
        return self._store.approvals.unused(_fingerprint(scope, kind, details))

    def request(
        self,
        workspace: str | None,
        actor: str,
        kind: ApprovalKind,
        summary: str,
        details: dict[str, Any],
        scope: str = "",
        subject: str | None = None,
        replacing: Approval | None = None,
    ) -> Approval:
        """Returns the request with exactly these details, or else stores a new, pending one.

        It holds within one workspace, given by its id, or else within `scope`. The request
        that it is `replacing` is no longer listed.
        """
        fingerprint = _fingerprint(workspace or scope, kind, details)
        known = self._store.approvals.unused(fingerprint)
        if known and known.state != "replaced" and not replacing:
            return known
        same_place = (a for a in self.pending() if a.workspace == workspace and a != replacing)
        is_full = sum(bool(workspace) or a.subject == subject for a in same_place) >= _MOST_PENDING
        # Budget requests are exempt, so that code cannot avoid a pause by filling the list.
        if is_full and kind != "budget":
            raise Refusal(
                "denied",
                f"{_MOST_PENDING} requests wait for a person already. `cellwright approve` "
                "lists them.",
            )
        approval = known or Approval(
            _new_id(),
            fingerprint,
            workspace,
            actor,
            kind,
            summary,
            details,
            time.time(),
            subject=subject,
        )
        with self._store.transaction():
            if replacing and replacing.id != approval.id:
                replacing.state = "replaced"
                self._save(replacing, actor, "approval.replaced", by=approval.id)
            if not known or known.state == "replaced":
                approval.state = "pending"
                self._save(approval, actor, "approval.requested")
        return approval

    def grant(
        self,
        person: Caller,
        manifest: Manifest,
        kind: ApprovalKind,
        summary: str,
        details: dict[str, Any],
        always: bool,
    ) -> Approval:
        """Stores an approval that a person gives unasked."""
        fingerprint = _fingerprint(manifest.id, kind, details)
        place = _new_id(), fingerprint, manifest.id, person.actor
        approval = self._store.approvals.unused(fingerprint) or Approval(
            *place, kind, summary, details, time.time(), subject=manifest.subject
        )
        return self._decide(person, approval, True, None, always or approval.is_standing)

    def pending(self) -> list[Approval]:
        return self._store.approvals.in_state("pending")

    def standing(self) -> list[Approval]:
        return [a for a in self._store.approvals.in_state("approved") if a.is_standing]

    def granted_to(self, actor: str) -> list[Approval]:
        """Calls that a person has approved, and that have not been made again."""
        approved = self._store.approvals.in_state("approved")
        return [a for a in approved if a.kind == "capability" and a.actor == actor]

    def use(self, approval: Approval) -> bool:
        """Spend an approval that is good for one time. False if it is spent, or never was given."""
        current = self._store.approvals.get(approval.id)
        if current is None or current.state != "approved":
            return False
        current.state = "used"
        self._save(current, approval.actor, "approval.used")
        return True

    def withdraw(self, approval: Approval) -> None:
        if (current := self._store.approvals.get(approval.id)) and current.state == "pending":
            current.state = "used"
            self._save(current, approval.actor, "approval.withdrawn")

    def shelve_all(self, closed: Manifest, actor: str) -> None:
        """Stops listing a closed workspace's approvals. Whoever has an id can still settle it."""
        # What a command has asked for is for its next run.
        for approval in () if closed.one_shot else self.pending():
            if approval.workspace == closed.id and approval.kind != "question":
                approval.state = "replaced"
                self._save(approval, actor, "approval.withdrawn")

    def follow_project(self, change: RootChange, roots: Iterable[str]) -> None:
        """Makes the approvals for those roots, and for their files, hold in their new place."""
        for approval in [one for root in roots for one in self._store.approvals.of_root(root)]:
            details = change.apply(approval.details)
            scope = approval.workspace or approval.subject or ""
            fingerprint = _fingerprint(scope, approval.kind, details)
            self._store.approvals.save(replace(approval, details=details, fingerprint=fingerprint))

    async def decided(self, approval: Approval) -> Approval:
        while (current := self._store.approvals.get(approval.id)) and current.state == "pending":
            self._changed = self._changed or asyncio.Future()
            await asyncio.shield(self._changed)
        assert current
        return current

    def settle(
        self,
        caller: Caller,
        approval_id: str,
        allow: bool,
        answer: str | None,
        always: bool = False,
    ) -> Approval:
        """Stores a decision. It can be changed until it is acted on; an answer cannot."""
        assert caller.is_person
        approval = self._store.approvals.get(approval_id.strip().lower())
        if approval and approval.kind == _FOR_THE_MACHINE and approval.state != "used":
            return self._decide(caller, approval, allow, answer, always=allow)
        if approval and always and (approval.kind not in LASTING_KINDS or not allow):
            raise Refusal("invalid_input", "--always can only allow a file or a host. Drop it.")
        if approval and approval.kind == "question":
            return self.answer(approval, answer, declines=not allow)
        if approval is None or approval.state == "used":
            raise Refusal(
                "not_found",
                f"No request {shorten(approval_id, 40)!r} is open. See `cellwright approve`.",
            )
        if always and "root" not in approval.details:
            raise Refusal(
                "invalid_input",
                f"{approval.id} is from an earlier version, and names no project. Drop --always, "
                "and add it when another workspace asks.",
            )
        if allow and not always and is_only_for_good(approval):
            raise Refusal(
                "invalid_input",
                f"A command asked for {approval.id}, and each run has a new workspace. Add "
                "--always to allow it in the whole project.",
            )
        return self._decide(caller, approval, allow, answer, always)

    def revoke(self, caller: Caller, approval: Approval) -> Approval:
        """Takes a decision back, so that the next attempt asks again."""
        assert caller.is_person
        lasts = approval.kind in (*LASTING_KINDS, _FOR_THE_MACHINE)
        if not lasts or approval.state not in ("approved", "denied"):
            raise Refusal(
                "invalid_input",
                f"{approval.id} is not in force. `cellwright approve --granted` lists what is.",
            )
        approval.state = "used"
        self._save(approval, caller.actor, "approval.revoked")
        self.on_settled.notify(approval)
        return approval

    def _decide(
        self, caller: Caller, approval: Approval, allow: bool, answer: str | None, always: bool
    ) -> Approval:
        assert caller.is_person
        approval.state, approval.answer = "approved" if allow else "denied", answer
        approval.is_standing, approval.settled = always, time.time()
        event_type = f"approval.{approval.state}"
        # What comes with more budget is its amount.
        note = None if allow and approval.kind == "budget" else answer
        approval.has_untold_note = bool(note and not approval.workspace and takes_a_note(approval))
        more = {key: value for key, value in (("always", always), ("note", note)) if value}
        with self._store.transaction():
            self.on_settling.notify(approval)
            self._save(approval, caller.actor, event_type, **more)
        if approval.has_untold_note:
            self._untold[approval.id] = replace(approval)
        else:
            self._untold.pop(approval.id, None)
        self.on_settled.notify(approval)
        return approval

    def take_notes(self, actor: str, awaited: Container[str]) -> list[Approval]:
        """The decisions outside any workspace with a note for this agent, who asked or waited."""
        taken = [a for a in self._untold.values() if a.actor == actor or a.id in awaited]
        for approval in taken:
            del self._untold[approval.id]
            current = self._store.approvals.get(approval.id) or approval
            # A call that has acted must not end as a refusal. At worst, a note is told twice.
            with suppress(Refusal), self._store.transaction(durable=False):
                self._store.approvals.save(replace(current, has_untold_note=False))
        return taken

    def answer(
        self,
        question: Approval,
        text: str | None,
        declines: bool = False,
        through_client: bool = False,
        is_secret_stored: bool = False,
    ) -> Approval:
        """Stores the answer, an option or the person's own words. Only the first one counts."""
        assert question.kind == "question"
        question = self._store.approvals.get(question.id) or question
        text = encodable(text or "").replace("\r\n", "\n").strip()
        if "secret" in question.details and not (declines or is_secret_stored):
            raise Refusal(
                "invalid_input",
                f"{question.id} asks for a secret, and an answer would go to the agent. Run "
                f"`cellwright approve {question.id}` with no --answer, and type it at the prompt.",
            )
        _require_answerable(question, text, declines)
        options = question.details["options"]
        alike = (option for option in options if option.casefold() == text.casefold())
        question.answer = text if text in options else next(alike, text or None)
        question.state, question.settled = "denied" if declines else "approved", time.time()
        question.is_declined, question.through_client = declines, through_client
        event_type = "question.declined" if declines else "question.answered"
        self._save(
            question, PERSON, event_type, answer=question.answer, through_client=through_client
        )
        self.on_answered.notify(question)
        return question

    def _save(self, approval: Approval, actor: str, event_type: str, **more: object) -> None:
        data = {"id": approval.id, "kind": approval.kind, "summary": approval.summary, **more}
        with self._store.transaction():
            self._store.approvals.save(approval)
            self._store.events.append(approval.workspace, actor, event_type, data)
        if changed := self._changed:
            self._changed = None
            changed.set_result(None)


def _require_answerable(question: Approval, text: str, declines: bool) -> None:
    if question.state != "pending":
        answered = f"answered with {shorten(question.answer, 80)!r}" if question.answer else None
        outcome = "declined" if question.is_declined else answered or "withdrawn"
        raise Refusal(
            "invalid_input",
            f"{question.id} was {outcome} already, and that stands. To tell the agent more, take "
            "the workspace over, and hand it back with a note.",
        )
    if not (text or declines):
        options = " or ".join(map(repr, question.details["options"]))
        hint = f", such as {options}" if options else ""
        raise Refusal("invalid_input", f"{question.id} is a question. Give an answer{hint}.")
    if byte_length(text) > limits.REMARK_BYTES:
        raise Refusal(
            "too_large",
            f"An answer may have {size(limits.REMARK_BYTES)}. Put the rest in a markdown cell.",
        )


def _new_id() -> str:
    return f"a{secrets.token_hex(4)}"


def _fingerprint(scope: str, kind: str, details: dict[str, Any]) -> str:
    return hashlib.sha256(json.dumps([scope, kind, details], sort_keys=True).encode()).hexdigest()
