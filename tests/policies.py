"""Agents under a policy, and the person who settles their requests."""

import json


def under(site, policy, *flags):
    path = site.root.parent / f"policy-{len(site.agents)}.yaml"
    path.write_text(policy)
    return site.agent("--policy", str(path), *flags)


def waiting(site, kind):
    requests = json.loads(site.command("approve", "--json").stdout)
    return [request for request in requests if request["kind"] == kind]


def decisions(site, *filters):
    lines = site.command("log", "--jsonl", "--type", "policy", *filters).stdout.splitlines()
    return [json.loads(line) for line in lines]
