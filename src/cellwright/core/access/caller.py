"""Who is asking, with the settings and policy of their own connection."""

from dataclasses import dataclass, field, replace

from cellwright.core.access.project_root import IsWithheld, Root, withholds_nothing
from cellwright.core.access.signed_links import Links
from cellwright.policy.rules import Policy
from cellwright.runtimes.api.launch import Confinement, Launch
from cellwright.runtimes.api.python import PythonTrust
from cellwright.settings import Settings
from cellwright.settings.parsing import BASE_PYTHON
from cellwright.settings.variables import for_kernels
from cellwright.store.records import Manifest

PERSON = "person"
FILE = "file"
SYSTEM = "system"
# The subject of whoever owns the home folder.
OPERATOR = "local"


@dataclass
class Caller:
    """An agent or a person, as every action gets it."""

    connection: str
    actor: str
    settings: Settings
    policy: Policy
    # A home folder belongs to one account, so whoever reaches its socket is that account.
    subject: str = OPERATOR
    tenant: str = OPERATOR
    # A person at the command line, or in a browser that `cellwright open` has signed in.
    is_operator: bool = False
    # The name of the one workspace that it may know of, under start() or with a minted token.
    only_workspace: str | None = None
    # The id of the minted token that it came with.
    token: str | None = None
    # Over HTTP one connection stands for all of a client's chats, so it implies no workspace.
    has_many_chats: bool = False
    # What its MCP client calls itself.
    client: str | None = None
    is_withheld: IsWithheld = withholds_nothing
    # Over HTTP, where the person has no other way to the files.
    links: Links | None = None
    # For each workspace that this connection has used: the last event that it was told of,
    # and the last one from before it came.
    told: dict[str, int] = field(default_factory=dict)
    joined: dict[str, int] = field(default_factory=dict)
    # A copy of `told` from when this call arrived, as it has not seen a parallel call's news.
    seen: dict[str, int] = field(default_factory=dict)

    def for_one_call(self) -> "Caller":
        return replace(self, seen=dict(self.told))

    @property
    def is_person(self) -> bool:
        return self.actor == PERSON

    @property
    def payer(self) -> str:
        """The ledger key for spending. It names the policy, so that each has its own budget."""
        return f"{self.subject} under {self.policy.name}"

    @property
    def root(self) -> Root:
        settings = self.settings
        return Root(settings.root, settings.home, settings.team_root, self.is_withheld)

    def may_know(self, manifest: Manifest) -> bool:
        """Whether the caller may know of this workspace. The operator may know of all."""
        is_own = manifest.subject == self.subject and self.only_workspace in (None, manifest.name)
        return is_own or self.is_operator

    def may_see(self, manifest: Manifest) -> bool:
        """Whether the pages show this workspace. A member sees one root, the operator all."""
        is_in_root = manifest.root == str(self.settings.root)
        return self.is_operator or (is_in_root and self.may_know(manifest))

    def launch(self, start_folder: str) -> Launch:
        policy, settings = self.policy, self.settings
        confinement = Confinement(
            sandbox=policy.sandbox != "none",
            open_network=policy.network_profile == "FULL_NETWORK",
            memory_bytes=policy.budget.max_memory_bytes,
            file_bytes=policy.budget.max_disk_bytes,
        )
        return Launch(
            None if settings.python == BASE_PYTHON else settings.python,
            start_folder,
            settings.orphan_timeout,
            confinement,
            host_kernel=settings.host_kernel,
            variables=settings.variables,
            environment=for_kernels(settings.environment, policy.env),
            trust=PythonTrust(settings.root, settings.python, settings.environment),
            index_url=policy.packages.index_url,
        )


def is_agent(actor: str) -> bool:
    return actor not in (PERSON, FILE, SYSTEM)
