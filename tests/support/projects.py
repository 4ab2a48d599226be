"""What tests of work in the project share."""

import os
import stat

from support.policies import waiting


def tree(root):
    """All that undo has to restore, without the notebooks that Cellwright writes."""
    found, names_of = {}, {}
    for parent, folders, names in os.walk(root):
        folders[:] = [name for name in folders if (parent, name) != (str(root), "notebooks")]
        for path in (os.path.join(parent, name) for name in folders + names):
            status, inner = os.lstat(path), os.path.relpath(path, root)
            if stat.S_ISLNK(status.st_mode):
                found[inner] = os.readlink(path)
            elif stat.S_ISDIR(status.st_mode):
                found[inner] = oct(status.st_mode)
            else:
                names_of.setdefault(status.st_ino, set()).add(inner)
                with open(path, "rb") as file:
                    facts = oct(status.st_mode), status.st_mtime_ns, names_of[status.st_ino]
                    found[inner] = file.read(), *facts
    return found


def changed(reply):
    return {one["path"]: one["change"] for one in reply.meta.get("changed", ())}


def allow(site, name, *flags):
    """As a person would, for the request that names this file."""
    requests = [r for r in waiting(site, "file") if r["details"]["root"] == str(site.root)]
    request = [r for r in requests if name in r["summary"]][-1]
    site.command("approve", request["id"], *flags)
    return request["id"]
