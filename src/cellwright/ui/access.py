"""Who a signed-in request is from, and what they may see and decide."""

import asyncio
import hmac
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

from starlette.requests import HTTPConnection

from cellwright.core.access.browser_sessions import SessionCookie
from cellwright.core.access.caller import OPERATOR, PERSON, Caller, load_policy
from cellwright.core.access.permissions import PermissionRequest
from cellwright.core.workspaces.manager import WorkspaceManager
from cellwright.core.workspaces.workspace import Workspace
from cellwright.errors import Refusal
from cellwright.policy.parsing import named_policy
from cellwright.settings import Settings
from cellwright.store.browser_sessions import BrowserSignIn
from cellwright.store.records import Approval, Manifest
from cellwright.ui.members import Members

PREFIX = "/ui"
SCOPE_KEY = "cellwright.visitor"
_CONNECTION = "browser"
_CHECK_SECONDS = 1


def base_of(held: SessionCookie) -> str:
    """A browser sends a cookie to every port of a host, and a cell may listen on one.

    So the cookie is for a path that only this browser knows.
    """
    return f"{PREFIX}/~{held.key}"


@dataclass
class BrowserUser:
    core: WorkspaceManager
    held: SessionCookie
    sign_in: BrowserSignIn
    members: Members | None

    @property
    def is_operator(self) -> bool:
        return self.sign_in.is_operator

    @property
    def is_signed_in(self) -> bool:
        if not self.core.sign_ins.find(self.held):
            return False
        return self.is_operator or bool(self.members and self.members.still_admits(self.sign_in))

    @property
    def csrf_token(self) -> str:
        return hmac.new(self.held.secret.encode(), b"csrf", "sha256").hexdigest()

    @cached_property
    def caller(self) -> Caller:
        """For what runs no code, and so must work even if an agent's policy is unreadable."""
        if self.sign_in.settings is None:
            assert self.members
            return self._as_person(self.members.caller(self.sign_in.subject))
        settings = Settings.from_json(self.sign_in.settings)
        return self._as_person(Caller("", "", settings, named_policy("personal")))

    def caller_in(self, manifest: Manifest) -> Caller:
        """On the terms of the agent that works there."""
        workers = self.core.workers
        if self.members and (not self.is_operator or manifest.subject != OPERATOR):
            # As the server has them today, whatever they were before it was restarted.
            agent = workers.under_its_token(manifest, self.members.caller(manifest.subject))
        else:
            agent = workers.of(manifest) or self._stand_in_for(manifest)
        return self._as_person(agent)

    def _stand_in_for(self, manifest: Manifest) -> Caller:
        """With no agent on record for the workspace, the person's own policy applies."""
        root, team_root = Path(manifest.root), manifest.team_root
        settings = replace(self.caller.settings, root=root, team_root=team_root)
        policy = load_policy(settings.policy)
        return Caller("", "", settings, policy, manifest.subject, manifest.tenant)

    def _as_person(self, agent: Caller) -> Caller:
        return replace(
            agent,
            connection=_CONNECTION,
            actor=PERSON,
            is_operator=self.is_operator,
            has_many_chats=False,
            links=None,
            told={},
            joined={},
            seen={},
        )

    def manifests(self) -> list[Manifest]:
        return self.core.index.owned(self.caller, any_root=self.is_operator)

    def sees(self, manifest: Manifest) -> bool:
        caller = self.caller
        is_in_reach = self.is_operator or manifest.root == str(caller.settings.root)
        return is_in_reach and caller.may_know(manifest)

    def manifest(self, workspace_id: str) -> Manifest:
        manifest = self.core.index.manifests.get(workspace_id)
        if manifest is None or not self.sees(manifest):
            raise Refusal("not_found", "There is no such workspace. The home page lists yours.")
        return manifest

    def may_read(self, manifest: Manifest) -> bool:
        """Its cells and their output, which the history, the log and reports hold too."""
        need = PermissionRequest("notebook.read", "the pages")
        return self.is_operator or self.core.permissions.is_in_scope(self.caller, manifest, need)

    def readable(self, workspace_id: str) -> Manifest:
        if not self.may_read(manifest := self.manifest(workspace_id)):
            raise Refusal(
                "denied",
                f"Your policy does not grant notebook.read for {manifest.name}. The server's "
                "operator can add it.",
            )
        return manifest

    def sees_request(self, approval: Approval) -> bool:
        if approval.workspace:
            return self.sees(self.core.index.manifests[approval.workspace])
        return self.is_operator or approval.subject == self.sign_in.subject

    def may_settle(self, approval: Approval) -> bool:
        """A member consents to their own agent's calls, but does not lift the operator's limits."""
        details = approval.details
        lifts_a_limit = approval.kind in ("budget", "host", "file") or (
            approval.kind == "capability" and ("data_class" in details or details.get("waivers"))
        )
        return self.is_operator or not lifts_a_limit


def visitor(connection: HTTPConnection) -> BrowserUser:
    found: BrowserUser = connection.scope[SCOPE_KEY]
    return found


def base(connection: HTTPConnection) -> str:
    """What stands for /ui in each address that is sent to this browser. It is half a secret."""
    return base_of(visitor(connection).held)


def csrf_token(connection: HTTPConnection) -> str:
    return visitor(connection).csrf_token


async def enter(connection: HTTPConnection, workspace_id: str) -> tuple[Caller, Workspace]:
    """The caller has seen all that has happened so far. Looking does not put off the expiry."""
    who = visitor(connection)
    manifest = who.manifest(workspace_id)
    caller = who.caller_in(manifest)
    workspace = await who.core.load(manifest)
    await workspace.file.look_at_disk()
    # In memory only: a new agent is told whatever no reader in the store has been.
    latest = who.core.store.events.latest_id(manifest.id)
    caller.told[manifest.id] = caller.seen[manifest.id] = latest
    return caller, workspace


async def ended(connection: HTTPConnection) -> None:
    """Returns once the sign-in has, for a websocket that has to close then."""
    who = visitor(connection)
    while who.is_signed_in:  # noqa: ASYNC110 (it also ends by the clock)
        await asyncio.sleep(_CHECK_SECONDS)
