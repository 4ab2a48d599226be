"""Settings: a flag beats a variable, which beats the user's configuration file.

Every launch of the relay resolves these, so this module stays clear of slow imports. The relay
itself needs only the standard library, which is why platformdirs is imported where it is used.
"""

import json
import math
import os
import re
import shutil
import tomllib
from collections.abc import Mapping
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any, Self

from cellwright.errors import Refusal

TOOLSETS = ("notebook", "files", "colab")
NAMED_POLICIES = ("personal", "strict")

DESCRIPTIONS = {
    "home": "folder for the store and the workspaces (default: the platform's data folder)",
    "root": "the only host folder that tools may name (default: the working folder)",
    "python": "interpreter for local kernels (default: a base environment, built once)",
    "runtime": "runtime for workspaces that name none (default: local)",
    "policy": "personal, strict or a YAML file (default: personal)",
    "toolsets": "comma-separated groups of tools to offer (default: all)",
    "idle-exit": "seconds that a daemon with no client and no kernel stays up (default: 30)",
    "orphan-timeout": "seconds that a kernel waits for a new daemon (default: 3600)",
    "spare-kernel": "keep a local kernel ready for the next new workspace (default: true)",
    "cache-size": "most that cached cells take up for each subject; 0 turns it off (default: 10GB)",
    "jupyter": "Jupyter servers for the runtimes jupyter:NAME, as NAME=URL, comma-separated",
    "kubernetes": "profiles for the runtimes kubernetes:NAME, as a table or as JSON",
    "kubernetes-image": "image with Python and ipykernel; it sets up the runtime kubernetes",
    "kubernetes-namespace": "namespace for pods (default: the context's, or the server's own)",
    "kubeconfig": "the cluster (default: KUBECONFIG, the one it runs in, or ~/.kube/config)",
    "stores": "object stores for store://NAME/KEY, as NAME=URL, comma-separated",
    "host-kernel": "connection file of a running notebook's kernel, for the runtime host",
    "remote-timeout": "seconds to wait for an answer from a remote machine (default: 120)",
    "colab-account": "account for new Colab workspaces (default: default)",
    "colab-auth": "oauth2, or adc for Application Default Credentials (default: oauth2)",
    "colab-oauth-config": "JSON file of your own OAuth client, for signing in",
    "colab-project": "Google Cloud project; with it, Colab's public API is used",
    "colab-state": "the Colab CLI's sessions.json, for the names of its runtimes",
    "colab-idle": "seconds after which an unused Colab machine is released (default: 1800)",
    "executable": "the Colab CLI, for signing in (default: installed on demand)",
}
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
# The daemon has the environment of whichever client started it, so each client sends its own.
_PASSED_VARIABLES = (
    *("HOME", "GOOGLE_APPLICATION_CREDENTIALS", "CLOUDSDK_CONFIG", "SSL_CERT_FILE", "SSL_CERT_DIR"),
    *("HTTPS_PROXY", "HTTP_PROXY", "ALL_PROXY", "NO_PROXY", "KUBECONFIG"),
)
# What it takes to start the person's browser.
_DESKTOP_VARIABLES = (
    *("BROWSER", "DISPLAY", "WAYLAND_DISPLAY", "XAUTHORITY", "DBUS_SESSION_BUS_ADDRESS"),
    *("XDG_RUNTIME_DIR", "XDG_CURRENT_DESKTOP", "XDG_DATA_DIRS", "HOME", "PATH"),
)
_STORE_VARIABLES = ("AWS_", "AZURE_", "FSSPEC_")
_OTHER_VARIABLES = {
    "root": ("COLAB_CLI_MCP_WORKSPACE", "MCP_ALLOWED_ROOT"),
    "auth-token": ("MCP_AUTH_TOKEN",),
    "transport": ("MCP_TRANSPORT",),
}


_CACHE_BYTES = 10**10


@dataclass(frozen=True)
class Settings:
    home: Path
    root: Path
    python: str | None
    runtime: str
    policy: str
    toolsets: tuple[str, ...]
    idle_exit: float
    orphan_timeout: float
    # An older client sends none of the rest.
    jupyter: Mapping[str, str] = field(default_factory=dict, repr=False)
    host_kernel: str | None = None
    remote_timeout: float = 120
    colab_account: str = "default"
    colab_auth: str = "oauth2"
    colab_oauth_config: str | None = None
    colab_project: str | None = None
    colab_state: str | None = None
    colab_idle: float = 1800
    cache_size: int = _CACHE_BYTES
    spare_kernel: bool = True
    executable: str | None = None
    variables: Mapping[str, str] = field(default_factory=dict, repr=False)
    stores: Mapping[str, str] = field(default_factory=dict, repr=False)
    store_variables: Mapping[str, str] = field(default_factory=dict, repr=False)
    # JSON, which the provider checks.
    kubernetes: str | None = None
    kubernetes_image: str | None = None
    kubernetes_namespace: str | None = None
    kubeconfig: str | None = None
    desktop: Mapping[str, str] = field(default_factory=dict, repr=False)
    # Set by a server with several identities, for each of which `root` is a folder in this one.
    team_root: str | None = None
    # Open workspaces: one subject's, and all. Only a server has them.
    max_workspaces: int | None = None
    max_workspaces_total: int | None = None

    @property
    def kubernetes_profiles(self) -> dict[str, dict[str, Any]]:
        """By runtime. Each takes what it leaves out from `default`, and needs an image."""
        tables = json.loads(self.kubernetes or "{}")
        given = {
            "image": self.kubernetes_image,
            "namespace": self.kubernetes_namespace,
            "kubeconfig": self.kubeconfig,
        }
        default = tables.pop("default", {}) | {key: text for key, text in given.items() if text}
        named = {f"kubernetes:{name}": default | table for name, table in tables.items()}
        return ({"kubernetes": default} if "image" in default else {}) | named

    def to_json(self) -> dict[str, Any]:
        return {**asdict(self), "home": str(self.home), "root": str(self.root)}

    @classmethod
    def from_json(cls, fields: Mapping[str, Any]) -> Self:
        """Keys that only a newer client knows are left out."""
        known = {name: fields[name] for name in cls.__dataclass_fields__ if name in fields}
        typed = {
            "home": Path(fields["home"]),
            "root": Path(fields["root"]),
            "toolsets": tuple(fields["toolsets"]),
        }
        return cls(**{**known, **typed})


def configuration_file() -> Path:
    import platformdirs

    return platformdirs.user_config_path("cellwright") / "config.toml"


def given_values(flags: Mapping[str, Any]) -> dict[str, str]:
    """The settings that the user set anywhere, each from its strongest source."""
    values = _read_configuration(configuration_file())
    for name in (*DESCRIPTIONS, *SERVING_DESCRIPTIONS):
        flag = ",".join(flags.get(name, ())) if name in REPEATED else flags.get(name)
        suffix = name.upper().replace("-", "_")
        variables = (
            f"CELLWRIGHT_{suffix}",
            f"COLAB_CLI_MCP_{suffix}",
            *_OTHER_VARIABLES.get(name, ()),
        )
        for value in (flag, *map(os.environ.get, variables)):
            if value and value.strip():
                values[name] = value.strip()
                break
    return values


def resolve(values: Mapping[str, str]) -> Settings:
    import platformdirs

    home = _path(values.get("home") or platformdirs.user_data_dir("cellwright"))
    root = _root(values.get("root"))
    if root.is_relative_to(home):
        raise invalid("root", f"{root} lies inside Cellwright's home. Choose another folder.")
    return Settings(
        home=home,
        root=root,
        python=_interpreter(values["python"]) if "python" in values else None,
        runtime=values.get("runtime", "local"),
        policy=policy_name(values.get("policy", "personal")),
        toolsets=_toolsets(values.get("toolsets", ",".join(TOOLSETS))),
        idle_exit=seconds("idle-exit", values.get("idle-exit", "30")),
        orphan_timeout=seconds("orphan-timeout", values.get("orphan-timeout", "3600")),
        jupyter=_servers(values.get("jupyter", "")),
        host_kernel=_optional_path(values.get("host-kernel")),
        remote_timeout=seconds("remote-timeout", values.get("remote-timeout", "120")),
        colab_account=values.get("colab-account", "default"),
        colab_auth=_colab_auth(values.get("colab-auth", "oauth2")),
        colab_oauth_config=_optional_path(values.get("colab-oauth-config")),
        colab_project=_project(values.get("colab-project")),
        colab_state=_optional_path(values.get("colab-state")),
        colab_idle=seconds("colab-idle", values.get("colab-idle", "1800")),
        cache_size=_cache_size(values["cache-size"]) if "cache-size" in values else _CACHE_BYTES,
        spare_kernel=switch(values, "spare-kernel", default=True),
        executable=_executable(values.get("executable")),
        kubernetes=_profiles(values.get("kubernetes")),
        kubernetes_image=values.get("kubernetes-image"),
        kubernetes_namespace=values.get("kubernetes-namespace"),
        kubeconfig=_optional_path(values.get("kubeconfig")),
        stores=_stores(values.get("stores", "")),
        desktop={name: os.environ[name] for name in _DESKTOP_VARIABLES if os.environ.get(name)},
        store_variables={
            name: value
            for name, value in os.environ.items()
            if "stores" in values and name.startswith(_STORE_VARIABLES)
        },
        variables={
            name: value
            for name in _PASSED_VARIABLES
            if (value := os.environ.get(name.lower()) or os.environ.get(name))
        },
    )


def policy_name(value: str) -> str:
    return value.lower() if value.lower() in NAMED_POLICIES else str(_path(value))


def wants_http(values: Mapping[str, str]) -> bool:
    transport = values.get("transport", "stdio").lower().replace("_", "-")
    if transport not in ("stdio", "http", "streamable-http"):
        raise invalid("transport", f"got {transport!r}. Choose stdio, or http for Streamable HTTP.")
    return transport != "stdio"


def _read_configuration(path: Path) -> dict[str, str]:
    try:
        table = tomllib.loads(path.read_text(encoding="utf-8-sig"))
    except FileNotFoundError:
        return {}
    except (OSError, ValueError) as error:
        raise Refusal("invalid_input", f"{path} cannot be read: {error}. Mend it.") from error
    values = {}
    for key, value in table.items():
        name = key.lower().replace("_", "-")
        if name not in (known := DESCRIPTIONS | SERVING_DESCRIPTIONS):
            raise Refusal(
                "invalid_input",
                f"{path} has the unknown setting {key!r}. Use one of: {', '.join(known)}.",
            )
        if name == "kubernetes" and isinstance(value, dict):
            value = json.dumps(value, default=str)
        elif isinstance(value, dict):
            joint = ":" if name == "auth-token" else "="
            value = [f"{inner}{joint}{item}" for inner, item in value.items()]
        values[name] = ",".join(map(str, value)) if isinstance(value, list) else str(value)
    return values


def invalid(name: str, reason: str) -> Refusal:
    return Refusal("invalid_input", f"The setting {name} is wrong: {reason}")


def _path(value: str) -> Path:
    return Path(os.path.realpath(os.path.expanduser(value)))


def _optional_path(value: str | None) -> str | None:
    return value and str(_path(value))


def _root(value: str | None) -> Path:
    if value is None:
        working_folder = Path.cwd()
        # Desktop clients start servers in one of these two, and neither is a project.
        if working_folder not in (Path("/"), _path("~")):
            return working_folder
        root = _path("~/cellwright")
        root.mkdir(exist_ok=True)
        return root
    root = _path(value)
    if not root.is_dir():
        raise invalid("root", f"{root} is not a folder. Create it, or name another.")
    return root


def _interpreter(value: str) -> str:
    found = shutil.which(os.path.expanduser(value))
    if found is None:
        raise invalid("python", f"{value} is not an executable. Name a Python with ipykernel.")
    # Not resolved: a virtual environment is recognised by the link's own place.
    return os.path.abspath(found)


def _toolsets(value: str) -> tuple[str, ...]:
    names = value.lower().replace(",", " ").split()
    if not names or not set(names) <= set(TOOLSETS):
        raise invalid("toolsets", f"got {value!r}. Choose among {', '.join(TOOLSETS)}.")
    return tuple(names)


def _executable(value: str | None) -> str | None:
    """Not checked here, as only a sign-in needs it."""
    if not value:
        return None
    value = os.path.expanduser(value)
    return os.path.abspath(shutil.which(value) or value)


def _servers(value: str) -> dict[str, str]:
    servers = {}
    for number, item in enumerate(filter(str.strip, value.split(",")), 1):
        name, _, url = (part.strip() for part in item.partition("="))
        # The message leaves the entry out, as it may hold a token.
        if not re.fullmatch(r"[\w.-]+", name) or not re.match(r"(?i)https?://[^/?#]", url):
            raise invalid("jupyter", f"write entry {number} as NAME=https://host/?token=TOKEN.")
        servers[name] = url
    return servers


def _profiles(value: str | None) -> str | None:
    try:
        tables = json.loads(value or "{}")
    except ValueError:
        tables = None
    if not isinstance(tables, dict) or not all(
        re.fullmatch(r"[\w.-]+", name) and isinstance(table, dict) for name, table in tables.items()
    ):
        example = '{"NAME": {"image": "IMAGE"}}'
        raise invalid("kubernetes", f"write tables such as [kubernetes.NAME], or {example}.")
    return value


def _stores(value: str) -> dict[str, str]:
    stores = {}
    for number, item in enumerate(filter(str.strip, value.split(",")), 1):
        name, _, url = (part.strip() for part in item.partition("="))
        # The message leaves the entry out, as it may hold a secret.
        if not re.fullmatch(r"[\w.-]+", name) or not re.match(r"[a-z][a-z0-9]*://[^?]", url):
            raise invalid("stores", f"write entry {number} as NAME=s3://bucket/prefix.")
        stores[name] = url
    return stores


def _cache_size(value: str) -> int:
    if not (match := re.fullmatch(r"(\d{1,15}(?:\.\d+)?) *(?:([kmgt])(i?))?b?", value.lower())):
        raise invalid("cache-size", f"got {value!r}. Write it like 500MB or 8GiB, or 0 for none.")
    power = " kmgt".index(match[2] or " ")
    return int(float(match[1]) * (1024 if match[3] else 1000) ** power)


def _colab_auth(value: str) -> str:
    if value.lower() not in ("oauth2", "adc"):
        raise invalid("colab-auth", f"got {value!r}. Choose oauth2 or adc.")
    return value.lower()


def _project(value: str | None) -> str | None:
    if value and not re.fullmatch(r"[a-z0-9][a-z0-9.:-]*", value):
        raise invalid("colab-project", f"got {value!r}. Give the project's id, not its name.")
    return value or None


def switch(values: Mapping[str, str], name: str, default: bool = False) -> bool:
    value = values.get(name, str(default)).lower()
    if value not in ("true", "1", "yes", "on", "false", "0", "no", "off"):
        raise invalid(name, f"got {value!r}. Write true or false.")
    return value in ("true", "1", "yes", "on")


def seconds(name: str, value: str) -> float:
    try:
        number = float(value)
    except ValueError:
        number = math.nan
    if not 0 < number < 1e8:
        raise invalid(name, f"got {value!r}. Give a positive number of seconds.")
    return number
