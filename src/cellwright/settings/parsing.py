"""From the text that the user gave to checked settings."""

import json
import math
import os
import re
import shutil
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

from cellwright import amounts
from cellwright.errors import Refusal
from cellwright.settings.names import BASE_PYTHON, NAMED_POLICIES, TOOLSETS
from cellwright.settings.record import Settings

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


def resolve(values: Mapping[str, str]) -> Settings:
    import platformdirs

    home = _path(values.get("home") or platformdirs.user_data_dir("cellwright"))
    root = _root(values.get("root"))
    if root.is_relative_to(home):
        raise invalid("root", f"{root} lies inside Cellwright's home. Choose another folder.")

    def or_default(name: str) -> str:
        return values.get(name, str(getattr(Settings, name.replace("-", "_"))))

    return Settings(
        home=home,
        root=root,
        python=_interpreter(values["python"]) if "python" in values else None,
        runtime=values.get("runtime", "local"),
        policy=policy_name(values.get("policy", "personal")),
        toolsets=_toolsets(values.get("toolsets", ",".join(TOOLSETS))),
        idle_exit=seconds("idle-exit", values.get("idle-exit", "30")),
        orphan_timeout=seconds("orphan-timeout", values.get("orphan-timeout", "3600")),
        jupyter=_urls(values, "jupyter", r"(?i)https?://[^/?#]", "https://host/?token=TOKEN"),
        host_kernel=_optional_path(values.get("host-kernel")),
        remote_timeout=seconds("remote-timeout", or_default("remote-timeout")),
        colab_account=or_default("colab-account"),
        colab_auth=_colab_auth(or_default("colab-auth")),
        colab_oauth_config=_optional_path(values.get("colab-oauth-config")),
        colab_project=_project(values.get("colab-project")),
        colab_state=_optional_path(values.get("colab-state")),
        colab_idle=seconds("colab-idle", or_default("colab-idle")),
        cache_size=_size("cache-size", or_default("cache-size")),
        undo_size=_size("undo-size", or_default("undo-size")),
        spare_kernel=switch(values, "spare-kernel", default=Settings.spare_kernel),
        executable=_executable(values.get("executable")),
        kubernetes=_profiles(values.get("kubernetes")),
        kubernetes_image=values.get("kubernetes-image"),
        kubernetes_namespace=values.get("kubernetes-namespace"),
        kubeconfig=_optional_path(values.get("kubeconfig")),
        stores=_urls(values, "stores", r"[a-z][a-z0-9]*://[^?]", "s3://bucket/prefix"),
        desktop={name: os.environ[name] for name in _DESKTOP_VARIABLES if os.environ.get(name)},
        environment=dict(os.environ),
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
    if value == BASE_PYTHON:
        return value
    path = os.path.expanduser(value)
    found = shutil.which(path) or shutil.which(os.path.join(path, "bin", "python"))
    if found is None:
        raise invalid(
            "python", f"{value} is not an executable. Name a Python, an environment or `base`."
        )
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


def _urls(values: Mapping[str, str], setting: str, start: str, example: str) -> dict[str, str]:
    urls = {}
    for number, item in enumerate(filter(str.strip, values.get(setting, "").split(",")), 1):
        name, _, url = (part.strip() for part in item.partition("="))
        # The message leaves the entry out, as it may hold a secret.
        if not re.fullmatch(r"[\w.-]+", name) or not re.match(start, url):
            raise invalid(setting, f"write entry {number} as NAME={example}.")
        urls[name] = url
    return urls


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


def _size(name: str, value: str) -> int:
    if not (match := re.fullmatch(r"(\d{1,15}(?:\.\d+)?) *(?:([kmgt])(i?))?b?", value.lower())):
        raise invalid(name, f"got {value!r}. Write it like 500MB or 8GiB, or 0 for none.")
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
    number = math.nan
    for read in (float, amounts.seconds):
        with suppress(ValueError):
            number = read(value)
    if not 0 < number < 1e8:
        raise invalid(name, f"got {value!r}. Give a positive number of seconds, like 90 or 10m.")
    return number
