"""A person at a stand-in for Colab's page."""

import threading

import pytest
from support.emulator.tab import TabBrowser, until_done
from support.harness import Agent


@pytest.fixture(scope="module")
def tab_browser(tmp_path_factory):
    with TabBrowser(tmp_path_factory.mktemp("tab")) as tab_browser:
        yield tab_browser


@pytest.fixture
def person(tab_browser):
    """At a stand-in for Colab's page."""
    person = tab_browser.person()
    yield person
    person.leave()


@pytest.fixture
def opened_links(request):
    """A browser that only writes down its links, so that no test opens the real Colab."""
    site = request.getfixturevalue("own_site" if "own_site" in request.fixturenames else "site")
    links, program = site.root.with_name("opened"), site.root.with_name("browser")
    links.touch()
    program.write_text(f'#!/bin/sh\necho "$1" >> "{links}"\n')
    program.chmod(0o755)
    site.env["BROWSER"] = str(program)
    return lambda: links.read_text().split()


@pytest.fixture
def tab_site(site, person, opened_links, monkeypatch):
    """Its person clicks Connect in any tab that opens, and types the agent's answer to input()."""
    is_over, call = threading.Event(), Agent.call

    def connect_each_tab():
        connected = 0
        while not is_over.wait(0.05):
            for link in opened_links()[connected:]:
                person.open(link)
                connected += 1

    def call_with_help(agent, tool, **arguments):
        if arguments.get("action") == "input":
            person.answer("Who?", arguments["text"])
            return until_done(agent, call(agent, "wait_for_run"))
        reply = call(agent, tool, **arguments)
        if reply.status == "waiting_human" and "link" in reply.meta:
            return until_done(agent, reply)
        if reply.status == "waiting_human" and "asks for input" in reply:
            reply.status = "needs_input"
        return reply

    monkeypatch.setattr(Agent, "call", call_with_help)
    site.flags += ["--runtime", "colab-tab+gate=local"]
    attending = threading.Thread(target=connect_each_tab)
    attending.start()
    yield site
    is_over.set()
    attending.join()
