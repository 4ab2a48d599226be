"""The provider contract, as far as colab-tab declares it.

Its other tests answer input(), kill a kernel, or use files while a cell runs, none of which a tab
allows. test_colab_tab.py has what happens there instead.
"""

import threading

import pytest
from harness import Agent
from tabs import note_opened_links
from test_provider_contract import (  # noqa: F401
    test_a_flood_arrives_whole_and_so_does_the_error_after_it,
    test_a_notebook_runs_from_the_command_line,
    test_the_demo_runs,
)


@pytest.fixture
def site_on(site, person, monkeypatch):
    """Its person clicks Connect in any tab that opens, and its agents wait for that."""
    opened_links, is_over, call = note_opened_links(site), threading.Event(), Agent.call

    def attend():
        while not (opened_links() or is_over.wait(0.05)):
            pass
        for link in opened_links():
            person.open(link)

    def call_and_wait(agent, tool, **arguments):
        reply = call(agent, tool, **arguments)
        return call_and_wait(agent, "wait_for_run") if reply.status == "waiting_human" else reply

    monkeypatch.setattr(Agent, "call", call_and_wait)
    site.flags += ["--runtime", "colab-tab+gate=local"]
    attending = threading.Thread(target=attend)
    attending.start()
    yield site
    is_over.set()
    attending.join()
