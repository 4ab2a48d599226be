"""Steps that are common to the tests of the runtime colab-tab."""

from harness import eventually

DRIVE_URL = "https://colab.research.google.com/drive/1AbCdEfGhIjKlMnOpQrStUvWxYz_-012"


def until_done(agent, reply):
    """Through a wait for the person, who has acted by now."""
    run = {key: reply.meta[key] for key in ("workspace", "run")}
    while reply.status in ("running", "waiting_human"):
        text, reply = reply.text, agent.call("wait_for_run", **run)
        reply.text = f"{text}\n{reply.text}"
    return reply


def connect(agent, person, **arguments):
    reply = agent.call("open_workspace", **arguments)
    assert reply.status == "waiting_human", reply
    assert person.open(reply.meta["link"]) == "connected"
    opened = until_done(agent, reply)
    assert opened.status == "ok", opened
    opened.link = reply.meta["link"]
    return opened


def shows_only(person, *sources):
    """A helper cell may be there just now, but none stays."""
    eventually(lambda: person.sources() == list(sources))


def note_opened_links(site):
    """Gives the site a browser that only writes down what it is to open."""
    links, program = site.root.with_name("opened"), site.root.with_name("browser")
    links.touch()
    program.write_text(f'#!/bin/sh\necho "$1" >> "{links}"\n')
    program.chmod(0o755)
    site.env["BROWSER"] = str(program)
    return lambda: links.read_text().split()
