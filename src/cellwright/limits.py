"""The stated limits. docs/reference/limits.md lists them for users."""

KB = 1000
MB = 1000 * KB

CELL_SOURCE_BYTES = 10 * MB
CELLS = 20_000
NOTEBOOK_BYTES = 500 * MB
SCRIPT_BYTES = 20 * MB
RUN_OUTPUT_BYTES = 200 * MB
REQUEST_BYTES = 32 * MB
QUEUED_RUNS = 1000
VARIANTS = 200
METRICS = 20
SHELL_COMMAND_BYTES = 100 * KB
POLICY_BYTES = 1 * MB
EDITED_FILE_BYTES = 32 * MB
# What the live notebook shows of a text or table, of an image, and of a folder.
VIEWED_TEXT_BYTES = 20 * MB
VIEWED_IMAGE_BYTES = 50 * MB
VIEWED_ENTRIES = 5000
BUNDLED_INPUT_BYTES = 100 * MB
# What one source cell may bring in, for a snapshot to be kept.
SOURCE_BYTES = 2000 * MB
RECEIPT_BYTES = 64 * MB
QUESTION_CHARACTERS = 2000
QUESTION_OPTIONS = 20
OPTION_CHARACTERS = 200
# A person's answer, or their note on handing back. A reply carries it whole.
REMARK_BYTES = 2 * KB

# Jupyter servers and Colab's proxy close a websocket at 10 MiB.
REMOTE_MESSAGE_BYTES = 9 * MB
COPY_BACK_BYTES = 10_000 * MB
COPY_BACK_FILES = 10_000
BACKUP_SECONDS = 60
# Files pass through the cells of a Colab tab.
TAB_FILE_BYTES = 50 * MB
TAB_COPY_BACK_FILES = 100
TAB_OUTPUT_BYTES = 20 * MB
CACHED_OUTPUT_BYTES = 32 * MB
LIVE_OUTPUT_BYTES = 64 * MB
# What one Output widget keeps. Then the state of widgets: in one output, in a file, and in memory.
CAPTURED_BYTES = 6 * MB
WIDGET_BYTES = 8 * MB
SAVED_WIDGET_BYTES = 32 * MB
FOLLOWED_WIDGET_BYTES = 32 * MB
UPLOAD_BYTES = 50_000 * MB
DOWNLOAD_BYTES = 200_000 * MB
# Of the whole download cache, of one group's share, and of what is copied with no file watcher.
DOWNLOAD_CACHE_BYTES = 20_000 * MB
DOWNLOAD_CACHE_FILES = 20_000
DOWNLOAD_COPY_BYTES = 1000 * MB
STORE_OBJECTS = 100_000
# With no file watcher, a project is copied ahead of each run, for undo.
SNAPSHOT_FILES = 10_000
SNAPSHOT_BYTES = 1000 * MB

# What the home keeps of the past, for each workspace. docs/reference/disk-use.md has the rules.
OUTPUT_HISTORY_BYTES = 100 * MB
RECENT_RUNS = 10
RUN_HISTORY_BYTES = 10 * MB
KEPT_RUNS = 1000
KEPT_PLOTS = 100
PLOT_BYTES = 20 * MB
KEPT_EDITS = 100
KEPT_EVENTS = 1000
MOST_EVENTS = 100_000
LOG_SECONDS = 90 * 24 * 3600
KEPT_REQUESTS = 10_000
KEPT_ANSWER_BYTES = 10 * MB
KEPT_READERS = 1000
LOG_BYTES = 5 * MB
# What temporary files have to leave free of a large disk.
LEFT_BY_TEMPORARY_BYTES = 1000 * MB
PARTIAL_SECONDS = 7 * 24 * 3600

REPLY_TEXT_BYTES = 8 * KB
REPLY_BYTES = 1 * MB
REPLY_IMAGES = 6
# How many replies are made at a time from images or other large outputs.
LARGE_REPLIES = 3
REPLY_ARTIFACTS = 200
# In all of their lineages together.
REPLY_LINEAGE_INPUTS = 4000
REPLY_CHANGED_FILES = 1000
RESOURCE_BYTES = 700 * KB
IMAGE_EDGE_PIXELS = 1568

DEFAULT_WAIT_SECONDS = 25
MAX_WAIT_SECONDS = 50
