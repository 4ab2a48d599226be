"""The `sitecustomize` of every Python that a local workspace runs.

It puts the packages that we supply behind the environment's own, tells the watcher which listings
are searches for modules, and keeps compiled modules in a cache where an environment has none.
PYTHONPYCACHEPREFIX would not do: it hides all the bytecode that is there already.

CELLWRIGHT_BYTECODE has the environment's shared folder, which code cannot write, and the
workspace's own. An entry is the source's path, a zero, a hash of the source, and the code.

    python python_startup.py SHARED OWN FOLDER...

compiles into SHARED the files below those folders that OWN has entries for, and trusts no more
of an entry than its path. Every process pays for this module's imports, so it has next to none.
"""

from __future__ import annotations

import _imp
import marshal
import os
import sys

from cellwright.guest.constants import OWN_CALL, WATCHER_PATH

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

_LONGEST_PATH = 4096
_LIBRARIES = f"{sys.prefix}/lib/python", f"{sys.base_prefix}/lib/python"


def _hash(content: bytes) -> bytes:
    return _imp.source_hash(0, f"{sys.version}{sys.flags.optimize}".encode() + content)


def _entry_of(path: str, source: bytes) -> tuple[str, bytes]:
    """Returns the file name of a source's cache entry, and the header that it starts with."""
    return _hash(os.fsencode(path)).hex(), os.fsencode(path) + b"\0" + _hash(source)


def _read(path: str, size: int = -1) -> bytes:
    try:
        with open(os.open(path, os.O_RDONLY | os.O_NONBLOCK), "rb") as file:
            return file.read(size) or b""
    except (OSError, ValueError):
        return b""


def _write(path: str, content: bytes) -> None:
    unfinished = f"{path}-{os.urandom(4).hex()}"
    try:
        with open(unfinished, "xb") as file:
            file.write(content)
        os.replace(unfinished, path)
    except OSError:
        return


def _use_cache(shared: str, own: str) -> None:
    loader = sys.modules["_frozen_importlib_external"].SourceFileLoader
    compile_source = loader.source_to_code
    libraries = (os.path.join(sys.prefix, "lib"), os.path.dirname(os.__file__))

    def source_to_code(self: Any, data: Any, path: Any, *more: Any, **options: Any) -> Any:
        if options or type(data) is not bytes or not str(path).startswith(libraries):
            return compile_source(self, data, path, *more, **options)
        name, head = _entry_of(str(path), data)
        for folder in filter(None, (shared, own)):
            if (entry := _read(f"{folder}/{name}")).startswith(head):
                try:
                    return marshal.loads(entry[len(head) :])
                except (EOFError, ValueError, TypeError):
                    continue
        code = compile_source(self, data, path, *more)
        if own:
            _write(f"{own}/{name}", head + marshal.dumps(code))
        return code

    loader.source_to_code = source_to_code


def _tell_watcher(request: str) -> bool:
    try:
        os.close(os.open(WATCHER_PATH + request, os.O_RDONLY))
    except OSError:
        return False
    return True


class _ModuleSearch:
    """Tells the watcher of searches for modules, as dataflow/file_access.py does in the kernel.

    Otherwise a cell that starts Python, as `n_jobs` does, would depend on its folder's listing.
    """

    def _matters(self, folder: object) -> bool:
        return isinstance(folder, str) and not (
            "-packages" in folder or folder.startswith(_LIBRARIES)
        )

    def audit(self, event: str, arguments: tuple[Any, ...]) -> None:
        if event == "os.listdir" and self._matters(arguments[0]):
            asker = str(sys._getframe(1).f_globals.get("__name__"))
            if asker.startswith(("importlib", "_frozen_importlib", "pkg_resources")):
                _tell_watcher("search")

    def find_spec(self, name: str, folders: Any = None, target: Any = None) -> None:
        for folder in filter(self._matters, folders or sys.path):
            sought = os.path.join(folder, name.rpartition(".")[2])
            os.path.exists(sought)
            os.path.exists(sought + ".py")


def _stat_for_import(path: str) -> os.stat_result:
    """A `stat` that the watcher skips for libraries. These are most of an import's calls."""
    is_library = isinstance(path, str) and path.startswith(_LIBRARIES)
    return os.stat(path, dir_fd=OWN_CALL if is_library else None)


def _start() -> None:
    sys.path[:] = [path for path in sys.path if path != os.path.dirname(__file__)]
    if (supplied := os.environ.get("CELLWRIGHT_KERNEL_PACKAGES", "")) and supplied in sys.path:
        sys.path.remove(supplied)
        sys.path.append(supplied)
    if folders := os.environ.get("CELLWRIGHT_BYTECODE"):
        _use_cache(*folders.partition("\n")[::2])
    ours = sys.modules.pop(__name__)
    try:
        # Imports the environment's own sitecustomize, which this one hides.
        __import__(__name__)
    except ModuleNotFoundError as error:
        if error.name != __name__:
            raise
    finally:
        sys.modules.setdefault(__name__, ours)
    if _tell_watcher(""):
        vars(sys.modules["_frozen_importlib_external"])["_path_stat"] = _stat_for_import
        if not sys.argv[0].endswith("/ipykernel_main.py"):
            search = _ModuleSearch()
            sys.addaudithook(search.audit)
            sys.meta_path.append(search)


def _share(shared: str, own: str, *folders: str) -> None:
    os.nice(19)
    below = tuple(os.path.join(os.path.realpath(folder), "") for folder in folders)
    for wanted in os.listdir(own):
        path = os.fsdecode(_read(f"{own}/{wanted}", _LONGEST_PATH).partition(b"\0")[0])
        if not (path.endswith(".py") and os.path.realpath(path).startswith(below)):
            continue
        name, head = _entry_of(path, source := _read(path))
        if _read(f"{shared}/{name}", len(head)) != head:
            try:
                code = compile(source, path, "exec", dont_inherit=True)
            except (SyntaxError, ValueError, RecursionError, MemoryError):
                continue
            _write(f"{shared}/{name}", head + marshal.dumps(code))


if __name__ == "sitecustomize":
    _start()
elif __name__ == "__main__":
    _share(*sys.argv[1:])
