"""Has the dataflow hooks installed for each request of ours, and never for a person's cell."""

from cellwright.guest import borrowing, tracking


def install(shell: object) -> None:
    borrowing.hook_modules.append(tracking)
