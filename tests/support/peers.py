"""Installs the programs that tests run, ahead of the tests."""

from concurrent.futures import ThreadPoolExecutor

from support.emulator import programs
from support.emulator.colab_python import colab_python
from support.object_store import minio

INSTALLERS = [
    *(colab_python, programs.vm_python, programs.mcp_javascript, minio),
    *(programs.hub_python, programs.hub_proxy, programs.official_cli),
]

if __name__ == "__main__":
    with ThreadPoolExecutor(2) as pool:
        list(pool.map(lambda install: install(), INSTALLERS))
