"""A person with a stand-in for Colab's page, in Chromium, on a real kernel.

The page gets Colab's origin from Playwright's routing, so nothing leaves this machine.
"""

import json
import re
import secrets
import shutil
import urllib.request
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from pathlib import Path

from browser import running_chromium
from playwright.sync_api import expect

from .servers import JupyterServer

_PAGE = Path(__file__).with_suffix(".html").read_text()
_WITHOUT_PROXY = urllib.request.build_opener(urllib.request.ProxyHandler({}))


class _InThread:
    """Playwright's objects keep to one thread, and the person must act while a test waits."""

    def __init__(self, thread, target):
        self._thread, self._target = thread, target

    def __getattr__(self, name):
        method = getattr(self._target, name)
        return lambda *args, **kwargs: self._thread.submit(method, *args, **kwargs).result()


class _Machines(JupyterServer):
    """Its kernels have a temporary folder of their own, which goes with each machine."""

    def _launch(self, *arguments, **env):
        self.temporary = self.folder / "tmp"
        self.temporary.mkdir()
        super()._launch(*arguments, TMPDIR=str(self.temporary), **env)


class Desk:
    """A browser, and the server that has the VMs' kernels."""

    def __init__(self, folder):
        self.server = _Machines(folder)
        self.thread = ThreadPoolExecutor(1)
        self._stack = ExitStack()

    def __enter__(self):
        starting = self.thread.submit(self._stack.enter_context, running_chromium())
        self.server.start()
        self.chromium = starting.result()
        return self

    def __exit__(self, *_):
        self.thread.submit(self._stack.close).result()
        self.thread.shutdown()
        self.server.stop()

    def ask_server(self, method, path, body=None):
        request = urllib.request.Request(
            f"{self.server.url}api/{path}",
            data=body and json.dumps(body).encode(),
            headers={"Authorization": f"token {self.server.token}"},
            method=method,
        )
        with _WITHOUT_PROXY.open(request, timeout=120) as response:
            return json.loads(response.read() or "null")

    def person(self):
        return _InThread(self.thread, self.thread.submit(_Person, self).result())


class _Person:
    def __init__(self, desk):
        self._desk = desk
        self._kernel = self._page = None
        self._context = desk.chromium.new_context()
        self._context.set_default_timeout(60_000)
        self._context.grant_permissions(["local-network-access"])
        self._context.route(re.compile("^https://"), self._serve)
        self.get_a_new_machine()

    def _serve(self, route):
        server = self._desk.server
        url = f"ws{server.url[4:]}api/kernels/{self._kernel}/channels?token={server.token}"
        route.fulfill(content_type="text/html", body=_PAGE.replace("KERNEL_URL", url))

    def get_a_new_machine(self):
        self._end_kernel()
        shutil.rmtree(self._desk.server.temporary)
        self._desk.server.temporary.mkdir()
        self._folder = self._desk.server.root / secrets.token_hex(4)
        self._folder.mkdir()
        self._kernel = self._desk.ask_server("POST", "kernels", {"path": self._folder.name})["id"]

    def _end_kernel(self):
        if self._kernel:
            self._desk.ask_server("DELETE", f"kernels/{self._kernel}")

    def leave(self):
        self._context.close()
        self._end_kernel()

    def folder(self):
        return self._folder

    def keep_in_drive(self, url, cells):
        page = self._context.new_page()
        page.goto(url)
        page.evaluate("cells => { localStorage[location.pathname] = JSON.stringify(cells) }", cells)
        page.close()

    def open(self, link, script=None):
        self.close_tab()
        self._page = self._context.new_page()
        self._page.goto(link)
        if script:
            self._page.evaluate(script)
        return _connect(self._page)

    def try_in_another_tab(self, link):
        with self._context.new_page() as page:
            page.goto(link)
            return _connect(page)

    def close_tab(self):
        if self._page:
            self._page.close()

    def reload(self):
        self._page.reload()

    def connect(self):
        return _connect(self._page)

    def script(self, code):
        return self._page.evaluate(code)

    def cells(self):
        return self._page.evaluate("cells")

    def sources(self):
        return [cell["source"] for cell in self.cells() if cell["source"]]

    def _cell(self, start):
        index = [cell["source"].startswith(start) for cell in self.cells()].index(True)
        return self._page.locator("section").nth(index)

    def type_over(self, start, source):
        self._cell(start).locator("textarea").fill(source)

    def add(self, source):
        index = self._page.evaluate("document.querySelector('#add').click(), cells.length - 1")
        self._page.locator("section").nth(index).locator("textarea").fill(source)

    def click(self, button, cell=None):
        place = self._page if cell is None else self._cell(cell)
        place.get_by_role("button", name=button).click()

    def answer(self, prompt, text):
        box = self._page.get_by_placeholder(prompt)
        box.fill(text)
        box.press("Enter")


def _connect(page):
    page.get_by_role("button", name="Connect").click()
    expect(page.locator("#state")).to_have_text(re.compile("^(connected|closed)"))
    return page.locator("#state").inner_text()
