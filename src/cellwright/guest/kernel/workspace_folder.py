"""Where the workspace's folder is, as the kernel sees it."""

import os
import sys

top = ""


def locate(start_folder: str) -> None:
    """Finds the workspace's folder. Call it before any cell has changed directory."""
    global top
    top = top or os.path.normpath(os.path.join(os.getcwd(), os.path.relpath(".", start_folder)))


def add_import_folders(*folders: str) -> None:
    """Adds folders, relative to `top`, to the end of `sys.path`, as an editable install does."""
    sys.path += [os.path.normpath(os.path.join(top, folder)) for folder in folders]
