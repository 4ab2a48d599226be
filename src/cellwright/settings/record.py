"""One client's settings, as they travel to the daemon."""

import json
from collections.abc import Mapping
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any, Self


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
    cache_size: int = 10**10
    undo_size: int = 10**10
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
    # All of the client's variables, since only the daemon reads the policy that lists some.
    environment: Mapping[str, str] = field(default_factory=dict, repr=False)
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
