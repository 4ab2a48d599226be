"""Short ways to write notebooks, for the tests of staleness and of the cache."""

SLOW = "import time; time.sleep(1.05)\n"


def fill(agent, tags=(), **sources):
    """Makes these the notebook's cells, and runs them."""
    gone = [{"op": "delete", "cell": cell} for cell in agent.cell_ids()]
    new = [
        {"op": "insert", "cell": cell, "source": source, "tags": list(tags)}
        for cell, source in sources.items()
    ]
    agent.edit(*gone, *new)
    return refresh(agent)


def refresh(agent, **arguments):
    reply = agent.finish("run_cells", wait=50, **arguments)
    assert (reply.status, reply.meta["stale"]) == ("ok", []), reply
    return reply


def rewrite(agent, cell, source):
    return agent.edit({"op": "update", "cell": cell, "source": source})


def cached(reply):
    return [cell["id"] for cell in reply.meta["cells"] if cell["cached"]]
