"""Values that the daemon, the kernel and the watcher have to agree on. It imports nothing."""

# The key of the tracking options in a request's metadata, and the source of its reply's report.
TRACKING_KEY = "cellwright_tracking"
# Starts a stdin prompt that is an install request to the daemon, and not a question for a person.
INSTALL_PROMPT = "\x1ecellwright-packages "
# Opening a path below this one is a request to the watcher.
WATCHER_PATH = "/proc/cellwright/"
# As the `dir_fd` of a call with an absolute path, which ignores it: the call is Cellwright's own.
# Such a `stat` is not stopped at all. An `open` is, but is no part of the watcher's record.
OWN_CALL = 0x7FFFCE11
# The exit code that is reported when the watcher dies. No process can have it.
WATCHER_DIED = 1000
FILLED_SHARED_MEMORY = 1001
# The prefixes of file resources, which guest/dataflow/file_hashes.py describes.
FILE_KINDS = ("file:", "entry:", "folder:", "tree:")
# The resource for the working folder. Its hash is the path, from the workspace's folder if inside.
WORKING_FOLDER = "setting:*:%cd:"
# The prefix of the resource for an installed package. Its hash is the version.
PACKAGE = "package:"
# The prefix of the resource for a secret. Its hash is a random id, or None while it is not set.
SECRET = "secret:"
# The resource for pyplot's open figures, and its hash once they have all been closed.
OPEN_FIGURES = "setting:matplotlib::figures"
NO_FIGURES = "none"
# The resource that `_` and `Out` stand for. Its hash is of the kernel's executions, in order.
HISTORY = "setting:IPython::history"
# The prefix of the resources for what a module's first import did, and the suffix of the one for
# the settings that it was imported under.
IMPORT_EFFECT, IMPORT_SETTINGS = "setting:imports:", ":settings"
# The writer of what no cell wrote. No cell can have this id.
SCRATCH = "scratch code"
CALLBACK = "a widget that a person used"
NO_CELL = (SCRATCH, CALLBACK)
# The variable that holds that widget while its callbacks run.
USED_WIDGET = "_cellwright_widget"
# The Jupyter messages that add to a cell's outputs.
OUTPUT_TYPES = ("stream", "display_data", "update_display_data", "execute_result", "error")

# The file name of runtimes/preload's library in a clean room.
PRELOADED_LIBRARY = "cellwright-another-day.so"
# The module that a base environment has while packages are still being added to it.
LATE_IMPORTS = "_late_imports"

# On the sandbox's own loopback, below the ports that are handed out at random.
PROXY_PORT = 31280
# The most connections that one process tree may have open to the outside, by each of its two ways.
MOST_CONNECTIONS = 256
# A file in a package's metadata folder, which tells apart the builds of one version.
BUILD_MARK = "BUILD_MARK"

KERNEL_VARIABLES = {
    # A fixed seed, or the order of a set of strings would differ from kernel to kernel.
    "PYTHONHASHSEED": "0",
    # A library's telemetry would ask a person for its host, or make a source of its cell.
    "DO_NOT_TRACK": "1",
    "ORT_DISABLE_TELEMETRY": "1",
}
