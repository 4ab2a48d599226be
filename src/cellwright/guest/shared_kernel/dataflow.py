"""Registers the dataflow hooks for each request of ours, and never for a person's cell."""

from cellwright.guest.dataflow import hooks
from cellwright.guest.shared_kernel import shell_patch


def install(shell: object) -> None:
    shell_patch.hook_modules.append(hooks)
