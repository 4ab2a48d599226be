"""Where the workspace's folder is, as the kernel sees it."""

import os
import sys

top = ""


def locate(start_folder: str) -> None:
    """To be called before any cell has changed directory."""
    global top
    top = top or os.path.normpath(os.path.join(os.getcwd(), os.path.relpath(".", start_folder)))


def add_import_folders(*folders: str) -> None:
    """They are relative to the top, and come last, as those of an editable install do."""
    sys.path += [os.path.normpath(os.path.join(top, folder)) for folder in folders]
