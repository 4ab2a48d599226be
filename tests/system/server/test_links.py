"""People far from the server download and upload by signed links."""

import hashlib
import io
import json
import random
import socket
import zipfile
from contextlib import ExitStack

import httpx2
import pytest
from support.harness import Site, eventually
from support.serving import TOKEN, Server

CONTENT = random.Random(0).randbytes(3_000_000)
PROXIED = {"Host": "localhost:9000", "X-Forwarded-Proto": "https"}


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    top = tmp_path_factory.mktemp("links")
    (top / "project").mkdir()
    site = Site(top / "home", top / "project")
    policy = site.write("policy.yaml", "extends: personal\nbudget:\n  max_disk_bytes: 50MB\n")
    with Server(site, "--auth-token", TOKEN, "--policy", policy) as server:
        yield server
        site.command("shutdown")


def _ask(agent, workspace, source="upload://data.bin", **arguments):
    reply = agent.finish("import_artifact", workspace=workspace, source=source, **arguments)
    assert reply.status == "waiting_human", reply
    assert reply.meta["link"] in reply
    return reply.meta["link"]


def _begin(link, length):
    url = httpx2.URL(link)
    connection = socket.create_connection(("127.0.0.1", url.port))
    head = f"PUT {url.path} HTTP/1.1\r\nHost: localhost\r\n"
    connection.sendall(f"{head}Content-Length: {length}\r\n\r\nthe start".encode())
    return connection


def test_a_file_goes_in_and_out_and_no_link_is_recorded(server):
    agent, here = server.agent(TOKEN), {"workspace": "both-ways"}
    agent.finish("open_workspace", **here)
    upload = _ask(agent, **here, source="upload://<b>data.bin", path="raw/")
    page = server.http.get(upload)
    assert "raw/&lt;b&gt;data.bin" in page.text
    assert "default-src 'none'" in page.headers["content-security-policy"]
    assert server.http.put(upload, content=iter([b"no length"])).status_code == 411
    waiting = agent.start("wait_for_run", wait=50, **here)
    stored = server.http.put(upload, content=CONTENT).json()
    assert stored["sha256"] == hashlib.sha256(CONTENT).hexdigest()
    waiting.result()
    assert agent.finish("wait_for_run", **here).meta["artifacts"][0]["uri"] == stored["uri"]
    assert server.http.put(upload, content=b"again").status_code == 410

    code = "open('größe\"1.html', 'wb').write(open('raw/<b>data.bin', 'rb').read()[::-1])"
    agent.run(code, **here)
    exported = agent.finish("export_artifact", path='größe"1.html', **here)
    (artifact,) = exported.meta["artifacts"]
    assert artifact["link"] in exported
    response = server.http.get(artifact["link"])
    assert response.content == CONTENT[::-1]
    assert response.headers["content-type"] == "application/octet-stream"
    assert response.headers["content-disposition"] == (
        "attachment; filename*=UTF-8''gr%C3%B6%C3%9Fe%221.html"
    )
    assert server.http.head(artifact["link"]).headers["content-length"] == str(len(CONTENT))
    assert server.http.put(artifact["link"], content=b"x").status_code == 405
    assert server.http.get(agent.resource(stored["uri"])["link"]).content == CONTENT

    # As through a container's published port, or a proxy that is given as allowed-host.
    afar = server.agent(headers={**PROXIED, "Authorization": f"Bearer {TOKEN}"})
    again = afar.ok("wait_for_run", run=exported.meta["run"], **here).meta["artifacts"][0]["link"]
    assert again.startswith("https://localhost:9000/files/")
    assert server.http.get(httpx2.URL(again).path).content == CONTENT[::-1]

    (stored_copy,) = server.site.home.rglob(artifact["sha256"])
    stored_copy.chmod(0o600)
    stored_copy.write_bytes(CONTENT)
    with pytest.raises(httpx2.RemoteProtocolError):
        server.http.get(artifact["link"])
    assert "wrong SHA-256" in server.logged("download_cut_short")[0]["message"]

    ticket, other = (link.split("/")[-2] for link in (artifact["link"], upload))
    spliced = f"{other.rpartition('.')[0]}.{ticket.rpartition('.')[2]}"
    for forged in (spliced, ticket[:-3], ticket.rpartition(".")[0], "%ff", "."):
        assert server.http.get(f"/files/{forged}/x").status_code == 404
    agent.finish("close_workspace", **here)
    recorded = server.log_text + server.site.command("log", "--json").stdout
    recorded += (server.site.root / "notebooks/both-ways.ipynb").read_text()
    assert ticket not in recorded
    assert other not in recorded


def test_an_upload_that_breaks_or_is_too_large_leaves_nothing_and_can_be_repeated(server):
    agent, here = server.agent(TOKEN), {"workspace": "again"}
    agent.finish("open_workspace", **here)
    link = _ask(agent, **here)
    for length in (60_000_000, 10**12):
        with _begin(link, length) as connection:
            assert connection.recv(100).startswith(b"HTTP/1.1 413")
    with _begin(link, 1000):
        agent.wait_to_see("receiving data.bin", **here)
        assert "Another upload" in server.http.put(link, content=b"second").text
    agent.wait_to_see("The connection broke", **here)
    assert server.http.put(link, content=b"whole").status_code == 201
    assert agent.finish("wait_for_run", **here).status == "ok"
    assert "whole" in agent.ok("read_file", path="data.bin", **here)
    listed = json.loads(server.site.command("artifacts", "list", "again", "--json").stdout)
    assert [artifact["size"] for artifact in listed] == [5]

    with _begin(_ask(agent, **here), 1000) as connection:
        agent.wait_to_see("receiving data.bin", **here)
        assert agent.finish("control_kernel", action="interrupt", **here).status == "interrupted"
        assert connection.recv(100).startswith(b"HTTP/1.1 410")
    agent.refused("outside_root", "import_artifact", source="upload://../x", **here)
    local = server.site.agent()
    assert "put the file under" in local.refused(
        "invalid_input", "import_artifact", source="upload://x"
    )
    local.leave()


def test_a_bundle_comes_as_a_zip_while_it_is_as_published(server):
    agent, here = server.agent(TOKEN), {"workspace": "proved"}
    agent.finish("open_workspace", **here)
    agent.run("open('out.txt', 'w').write('result')", **here)
    bundle = agent.finish("publish_notebook", **here).meta["bundle"]
    with zipfile.ZipFile(io.BytesIO(server.http.get(bundle["link"]).content)) as archive:
        assert archive.read("proved-r1/outputs/out.txt") == b"result"
    (server.site.root / bundle["report"]).unlink()
    assert server.http.get(bundle["link"]).status_code == 410


def test_a_link_needs_the_capability_and_ends_with_its_token(server):
    def mint(*flags):
        return server.site.command("token", "minted", *flags).stdout.strip()

    owner, here = server.agent(TOKEN), {"workspace": "minted"}
    owner.finish("open_workspace", in_place=False, **here)
    owner.ok("write_file", path="out.txt", content="result", **here)
    exporter = mint("--capability", "artifact.export")
    exported = server.agent(exporter).finish("export_artifact", path="out.txt")
    link = exported.meta["artifacts"][0]["link"]
    assert server.http.get(link).text == "result"

    reader = server.agent(mint())
    assert (
        "/files/"
        not in reader.call("wait_for_run", run=exported.meta["run"]).result.model_dump_json()
    )
    owner.finish("export_artifact", path="out.txt", request_id="1", **here)
    reader.refused("denied", "export_artifact", path="out.txt", request_id="1")
    reader.refused("denied", "import_artifact", source="upload://x")
    server.site.command("token", "--revoke", exporter)
    assert server.http.get(link).status_code == 410


def test_links_expire_and_a_stop_breaks_off_an_upload(own_site):
    with Server(own_site, "--auth", "none", "--link-seconds", "1") as server:
        agent, here = server.agent(), {"workspace": "brief"}
        agent.finish("open_workspace", **here)
        agent.ok("write_file", path="out.txt", content="result", **here)
        link = agent.finish("export_artifact", path="out.txt", **here).meta["artifacts"][0]["link"]
        agent.call("import_artifact", source="upload://late.csv", **here)
        agent.wait_to_see("Nobody uploaded late.csv in time", **here)
        eventually(lambda: server.http.get(link).status_code == 410)

        # A second may pass before the upload starts.
        def start_upload():
            reply = agent.call("import_artifact", source="upload://slow.csv", **here)
            connection = stack.enter_context(_begin(reply.meta["link"], 1000))
            return "receiving" in agent.call("wait_for_run", wait=0.3, **here) and connection

        with ExitStack() as stack:
            connection = eventually(start_upload)
            server.stop()
            assert connection.recv(100).startswith(b"HTTP/1.1 503")
