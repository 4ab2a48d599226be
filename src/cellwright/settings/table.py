"""The table of settings: each one's name, default, parser and line of help."""

import json
import os
from collections.abc import Callable, Mapping
from dataclasses import asdict, dataclass, field, fields, replace
from pathlib import Path
from typing import Any, Self

from cellwright.settings import parsing, variables
from cellwright.settings.parsing import checked, invalid
from cellwright.text import size

_HOME_HELP = "folder for the store and the workspaces (default: the platform's data folder)"
_ROOT_HELP = "the only host folder that tools may name (default: the working folder)"


def _row(default: Any, parse: Callable[[str], object], text: str) -> Any:
    """A setting that a user can give. Its name is the field's, with dashes."""
    if isinstance(default, bool | str):
        text += f" (default: {str(default).lower()})"
    elif isinstance(default, int):
        text += f" (default: {size(default).replace(' ', '')})"
    elif isinstance(default, float):
        text += f" (default: {default:g})"
    return field(default=default, metadata={"parse": parse, "help": text})


def _secret(parse: Callable[[str], object] | None = None, text: str = "") -> Any:
    """A mapping that may hold secrets, and so is never printed."""
    return field(default_factory=dict, repr=False, metadata={"parse": parse, "help": text})


@dataclass(frozen=True)
class Settings:
    """One client's checked settings, as they travel to the daemon."""

    home: Path = field(metadata={"parse": parsing.path, "help": _HOME_HELP})
    root: Path = field(metadata={"parse": parsing.folder, "help": _ROOT_HELP})
    python: str | None = _row(
        None,
        parsing.interpreter,
        "interpreter or environment for local kernels, or base (default: the nearest .venv)",
    )
    runtime: str = _row("local", str, "runtime for workspaces that name none")
    policy: str = _row("personal", parsing.policy_name, "personal, strict or a YAML file")
    toolsets: tuple[str, ...] = _row(
        parsing.TOOLSETS,
        parsing.toolsets,
        "comma-separated groups of tools to offer (default: all)",
    )
    idle_exit: float = _row(
        30.0, parsing.duration, "seconds that a daemon with no client and no kernel stays up"
    )
    orphan_timeout: float = _row(
        3600.0, parsing.duration, "seconds that a kernel waits for a new daemon"
    )
    kernel_idle: float = _row(
        1800.0, parsing.duration, "seconds after which an unused local kernel may be stopped"
    )
    spare_kernel: bool = _row(
        True, parsing.boolean, "keep a local kernel ready for the next new workspace"
    )
    cache_size: int = _row(
        10**10, parsing.size, "most that cached cells take up for each subject; 0 turns it off"
    )
    undo_size: int = _row(
        10**10, parsing.size, "most that old versions of the project's files take up"
    )
    jupyter: Mapping[str, str] = _secret(
        parsing.jupyter_urls,
        "Jupyter servers for the runtimes jupyter:NAME, as NAME=URL, comma-separated",
    )
    # JSON, which the provider checks.
    kubernetes: str | None = _row(
        None, parsing.profiles, "profiles for the runtimes kubernetes:NAME, as a table or as JSON"
    )
    kubernetes_image: str | None = _row(
        None, str, "image with Python and ipykernel; it sets up the runtime kubernetes"
    )
    kubernetes_namespace: str | None = _row(
        None, str, "namespace for pods (default: the context's, or the server's own)"
    )
    kubeconfig: str | None = _row(
        None,
        parsing.file,
        "the cluster (default: KUBECONFIG, the one it runs in, or ~/.kube/config)",
    )
    stores: Mapping[str, str] = _secret(
        parsing.store_urls, "object stores for store://NAME/KEY, as NAME=URL, comma-separated"
    )
    host_kernel: str | None = _row(
        None, parsing.file, "connection file of a running notebook's kernel, for the runtime host"
    )
    remote_timeout: float = _row(
        120.0, parsing.duration, "seconds to wait for an answer from a remote machine"
    )
    colab_account: str = _row("default", str, "account for new Colab workspaces")
    colab_auth: str = _row(
        "oauth2", parsing.colab_auth, "oauth2, or adc for Application Default Credentials"
    )
    colab_oauth_config: str | None = _row(
        None, parsing.file, "JSON file of your own OAuth client, for signing in"
    )
    colab_project: str | None = _row(
        None, parsing.project, "Google Cloud project; with it, Colab's public API is used"
    )
    colab_state: str | None = _row(
        None, parsing.file, "the Colab CLI's sessions.json, for the names of its runtimes"
    )
    colab_idle: float = _row(
        1800.0, parsing.duration, "seconds after which an unused Colab machine is released"
    )
    executable: str | None = _row(
        None, parsing.executable, "the Colab CLI, for signing in (default: installed on demand)"
    )
    # The daemon has the environment of whichever client started it, so each client sends its own.
    variables: Mapping[str, str] = _secret()
    store_variables: Mapping[str, str] = _secret()
    desktop: Mapping[str, str] = _secret()
    # All of the client's variables, since only the daemon reads the policy that lists some.
    environment: Mapping[str, str] = _secret()
    # Set by a server with several identities, for each of which `root` is a folder in this one.
    team_root: str | None = None
    # Limits on open workspaces, for one subject and in all. Only a server sets them.
    max_workspaces: int | None = None
    max_workspaces_total: int | None = None

    @property
    def is_in_notebook(self) -> bool:
        """Whether these settings are for the kernel of a person's notebook."""
        return self.runtime == "host"

    @property
    def kubernetes_profiles(self) -> dict[str, dict[str, Any]]:
        """The profiles by runtime. Each inherits from `default`, and needs an image."""
        tables = json.loads(self.kubernetes or "{}")
        given = {
            "image": self.kubernetes_image,
            "namespace": self.kubernetes_namespace,
            "kubeconfig": self.kubeconfig,
        }
        default = tables.pop("default", {}) | {key: text for key, text in given.items() if text}
        named = {f"kubernetes:{name}": default | table for name, table in tables.items()}
        return ({"kubernetes": default} if "image" in default else {}) | named

    def storable(self) -> dict[str, Any]:
        """Returns the settings as JSON, without URLs or variables that could hold secrets."""
        plain = variables.without_secrets(self.environment)
        return replace(self, jupyter={}, stores={}, store_variables={}, environment=plain).to_json()

    def to_json(self) -> dict[str, Any]:
        return {**asdict(self), "home": str(self.home), "root": str(self.root)}

    @classmethod
    def from_json(cls, sent: Mapping[str, Any]) -> Self:
        """Builds settings from JSON, ignoring keys that only a newer client knows."""
        known = {name: sent[name] for name in cls.__dataclass_fields__ if name in sent}
        known.update(home=Path(sent["home"]), root=Path(sent["root"]))
        known.update(toolsets=tuple(sent["toolsets"]))
        return cls(**known)


_ROWS = {f.name.replace("_", "-"): f for f in fields(Settings) if f.metadata.get("parse")}
DESCRIPTIONS: dict[str, str] = {name: row.metadata["help"] for name, row in _ROWS.items()}
# The settings of `serve`, which stay in the server's process. web/options.py parses them.
SERVING_DESCRIPTIONS = {
    "transport": "with no command: stdio, or http for `serve` (default: stdio)",
    "host": "address to listen on (default: 127.0.0.1)",
    "port": "port to listen on; 0 takes any that is free (default: 8080)",
    "path": "path of the endpoint (default: /mcp)",
    "base-url": "the address that clients use, if a proxy or a tunnel is in front",
    "tunnel": "ngrok, to be reachable through it; base-url is then your static domain",
    "auth": "token, path, google, github, oidc or none (default: token)",
    "auth-token": "a secret of at least 16 characters, or NAME:SECRET",
    "oauth-client-id": "of your application at Google, GitHub or the OIDC provider",
    "oauth-client-secret": "of that application",
    "oauth-scope": "a scope to ask for, beside those that say who is signing in",
    "oauth-redirect-path": "the application's callback (default: /auth/callback)",
    "oauth-no-consent": "skip the page that asks before a new client signs in",
    "oidc-config-url": "the provider's /.well-known/openid-configuration",
    "allowed-identity": "an address, @domain or GitHub login that may sign in",
    "identity-policy": "WHO=POLICY, for an address, @domain, login or token's name",
    "allowed-host": "a further name by which clients reach this server",
    "allowed-origin": "a web page's origin from which the endpoint may be called",
    "allow-unauthenticated": "permit auth=none beyond loopback",
    "metrics-token": "a bearer token that opens /metrics and nothing else",
    "rate-limit": "requests a minute for each subject (default: 3000)",
    "link-seconds": "for how long a download or upload link works (default: 900)",
    "max-workspaces": "open workspaces for each subject (default: 64)",
    "max-workspaces-total": "open workspaces in all (default: 256)",
    "only-workspace": "serve this one workspace, so that calls need not name it",
    "stop-with-stdin": "stop when standard input closes",
}
REPEATED = (
    *("auth-token", "oauth-scope", "allowed-identity", "identity-policy"),
    *("allowed-host", "allowed-origin"),
)
SWITCHES = ("oauth-no-consent", "allow-unauthenticated", "stop-with-stdin")


def resolve(values: Mapping[str, str]) -> Settings:
    """Checks the text that the user gave, and fills in the defaults."""
    import platformdirs

    given = {**values, "home": values.get("home") or platformdirs.user_data_dir("cellwright")}
    if "root" not in given:
        given["root"] = str(_default_root())
    settings = Settings(
        **{
            row.name: checked(name, row.metadata["parse"], given[name])
            for name, row in _ROWS.items()
            if name in given
        },
        variables=variables.for_network(os.environ),
        store_variables=variables.for_stores(os.environ) if "stores" in values else {},
        desktop=variables.for_desktop(os.environ),
        environment=dict(os.environ),
    )
    if (root := settings.root).is_relative_to(settings.home):
        raise invalid("root", f"{root} lies inside Cellwright's home. Choose another folder.")
    return settings


def _default_root() -> Path:
    # Desktop clients start servers in one of these two, and neither is a project.
    if Path.cwd() not in (Path("/"), parsing.path("~")):
        return Path.cwd()
    root = parsing.path("~/cellwright")
    root.mkdir(exist_ok=True)
    return root
