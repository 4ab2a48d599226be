"""The guest modules that the watcher's process is made of."""

from functools import cache

from cellwright.runtimes.kernel.client import guest_source

# In the order in which they import each other.
_MODULES = (
    *("conventions", "syscalls", "path_resolver", "access_record", "left_open", "file_rules"),
    *("file_versions", "project_guard", "on_demand", "shared_inputs", "watcher"),
)


@cache
def watcher_sources() -> dict[str, str]:
    return {f"_cellwright_{name}": guest_source(name) for name in _MODULES}
