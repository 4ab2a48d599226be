"""The container's files agree with the code. No image is built; `make lint` checks their form."""

import re
import subprocess
import sys
import tomllib
from pathlib import Path

import yaml
from support.serving import TOKEN, Server

from cellwright.settings import DESCRIPTIONS, SERVING_DESCRIPTIONS

TOP = Path(__file__).parents[3]
DOCKERFILE = (TOP / "Dockerfile").read_text().replace("\\\n", "")
EXAMPLE = (TOP / ".env.example").read_text()


def test_every_variable_is_a_setting():
    """A misspelt one would be ignored."""
    files = ["Dockerfile", ".env.example", "compose.yaml", "deploy/Caddyfile"]
    for file in [*files, "docs/guides/deploy.md"]:
        named = re.findall(r"CELLWRIGHT_(\w+)", (TOP / file).read_text())
        settings = {name.lower().replace("_", "-") for name in named}
        assert set() < settings <= {*DESCRIPTIONS, *SERVING_DESCRIPTIONS}, file


def test_the_build_finds_what_it_reads_from_the_package():
    kernel, cli = (
        subprocess.check_output([sys.executable, "-c", code], text=True)
        for code in re.findall(r"python -c +'(.+?)'", DOCKERFILE)
    )
    assert re.search("^ipykernel", kernel, re.MULTILINE)
    assert re.fullmatch(r"[\d.]+\n", cli)
    project = tomllib.loads((TOP / "pyproject.toml").read_text())["project"]
    extras = re.search(r"/source\[(.+?)]", DOCKERFILE)[1].split(",")
    assert set(extras) <= set(project["optional-dependencies"])


def test_the_example_serves_once_it_has_a_token_and_passes_the_health_check(own_site):
    env = dict(re.findall(r"^(\w+)=(.*)", EXAMPLE, re.MULTILINE))
    refused = own_site.command("serve", "--port", 0, env={**own_site.env, **env}, expect=2)
    assert "CELLWRIGHT_AUTH_TOKEN" in refused.stderr
    check = yaml.safe_load(re.search(r"HEALTHCHECK.* CMD (.+)", DOCKERFILE)[1])
    with Server(own_site, env={**env, "CELLWRIGHT_AUTH_TOKEN": TOKEN}) as server:
        inside = {**own_site.env, "CELLWRIGHT_PORT": str(server.port)}
        assert subprocess.check_output(check, env=inside) == b"ok"
        assert (server.post().status_code, server.post(token=TOKEN).status_code) == (401, 200)
