"""A cell's versions, for an agent. To restore one, it writes that source again."""

from collections.abc import Sequence

from cellwright.replies.news import actor_in_words
from cellwright.replies.outputs import without_inline_data
from cellwright.replies.paging import Pager
from cellwright.replies.reply import Reply
from cellwright.text import timestamp
from cellwright.workspaces.caller import Caller
from cellwright.workspaces.history import Version

MOST_VERSIONS = 100


def cell_history(versions: Sequence[Version], caller: Caller, pager: Pager) -> Reply:
    for version in versions:
        who = "you" if version.actor == caller.actor else actor_in_words(version.actor)
        if version.change == "loaded":
            title = "v1 as the file had it"
        elif version.change == "set aside":
            title = f"typed by {who} and set aside, {timestamp(version.time)}"
        else:
            title = f"v{version.number} {version.change} by {who}, {timestamp(version.time)}"
        pager.feed(f"--- {title}\n{without_inline_data(version.source)}".replace("\r\n", "\n"))
        pager.end_line()
        if pager.full:
            break
    scope = f"latest {MOST_VERSIONS} " * (len(versions) == MOST_VERSIONS)
    return Reply(f"{versions[0].cell}'s {scope}versions, newest first:\n{pager.page()}")
