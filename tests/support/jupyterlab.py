"""A person at the live notebook, in real JupyterLab."""

from contextlib import suppress
from pathlib import Path

from playwright.sync_api import expect

from support.browser import one_time_link
from support.harness import close, eventually, until_file

_HELPERS = """
window.notebook = () => jupyterapp.shell.currentWidget.content;
window.shared = (id) => notebook().model.sharedModel.cells.find((cell) => cell.id === id);
"""


class Lab:
    def __init__(self, browsers, site, workspace, lag=0, sign_in=None, beside=None):
        """In a browser of its own, or in another tab of the one that shows `beside`."""
        size = {"width": 800, "height": 1600}
        page = beside.page.context.new_page() if beside else browsers.stranger(viewport=size)
        self.page = page
        self.errors = []
        page.on("pageerror", lambda error: self.errors.append(error))
        page.add_init_script(path=Path(__file__).with_name("lag.js"))
        page.add_init_script(_HELPERS)
        if sign_in:
            sign_in(page)
        else:
            page.goto(beside.page.url if beside else one_time_link(site, workspace))
        self.bar = page.locator(".cw-bar")
        self.wait_until_ready()
        page.evaluate("ms => lag.ms = ms", lag)

    def wait_until_ready(self):
        expect(self.page.locator("body[data-cellwright=ready]")).to_be_attached()
        expect(self.page.locator("#jupyterlab-splash")).to_have_count(0)
        self.page.wait_for_function("jupyterapp.shell.currentWidget !== null")

    def cells(self):
        script = "notebook().model.sharedModel.cells.map(cell => [cell.id, cell.getSource()])"
        return [tuple(cell) for cell in self.page.evaluate(script)]

    def source(self, cell_id):
        return dict(self.cells()).get(cell_id)

    def cell(self, cell_id):
        self.page.wait_for_function("id => shared(id)", arg=cell_id)
        index = [known for known, _ in self.cells()].index(cell_id)
        return self.page.locator(f'.jp-Notebook .jp-Cell[data-windowed-list-index="{index}"]')

    def scroll_to(self, pixels):
        self._let_the_editor_scroll()
        self.page.evaluate("pixels => notebook().outerNode.scrollTop = pixels", pixels)

    def _let_the_editor_scroll(self):
        """CodeMirror brings the cursor into view only in the frame after a keystroke."""
        frame = "await new Promise(requestAnimationFrame);"
        self.page.evaluate(f"async () => {{ {frame} {frame} }}")

    def depth(self, cell_id):
        """How far below the top of the notebook's window the cell begins."""
        self._let_the_editor_scroll()
        top = self.page.evaluate("notebook().outerNode.getBoundingClientRect().top")
        return self.cell(cell_id).bounding_box()["y"] - top

    def output(self, cell_id):
        return self.cell(cell_id).locator(".jp-Cell-outputArea")

    def type(self, cell_id, text, replacing=False):
        self.cell(cell_id).locator(".cm-content").click()
        self.press("Control+a" if replacing else "Control+End")
        self.page.keyboard.type(text)

    def press(self, *keys):
        for key in keys:
            self.page.keyboard.press(key)

    def select(self, cell_id):
        self.cell(cell_id).locator(".jp-InputPrompt").click()
        expect(self.page.locator(".jp-Notebook.jp-mod-commandMode")).to_be_attached()
        # Yjs undoes changes that are under 500 ms apart as one. A person is slower than that.
        self.page.evaluate("notebook().model.sharedModel.undoManager.stopCapturing()")

    def menu(self, name, item):
        self.page.get_by_role("menuitem", name=name, exact=True).click()
        self.page.locator(".lm-Menu-itemLabel").get_by_text(item).first.click()

    def save(self):
        self.page.evaluate("jupyterapp.shell.currentWidget.context.save()")

    def button(self, name):
        return self.bar.get_by_role("button", name=name, exact=True)

    def wait_for_order(self, *ids):
        check = "ids => notebook().widgets.map(cell => cell.model.id).join() === ids.join()"
        self.page.wait_for_function(check, arg=list(ids))

    def wait_for_source(self, cell_id, source):
        check = "([id, source]) => (shared(id)?.getSource() ?? null) === source"
        self.page.wait_for_function(check, arg=[cell_id, source])


class FileBrowser:
    """The list of files beside the notebook, which this opens, and the viewers."""

    def __init__(self, lab):
        self.page = lab.page
        self.node = lab.page.locator(".jp-FileBrowser")
        self.header = lab.page.locator(".cw-back")
        self.page.locator('.lm-TabBar-tab[data-id="filebrowser"]').click()
        expect(self.node).to_be_visible()

    def item(self, name):
        text = self.page.get_by_text(name, exact=True)
        return self.node.locator(".jp-DirListing-item").filter(has=text)

    def open(self, name):
        self.item(name).dblclick()

    def table(self):
        """The rows of the open table, which is drawn on a canvas."""
        model = "jupyterapp.shell.currentWidget.content._grid?.dataModel"
        self.page.wait_for_function(f"Boolean({model})")
        return self.page.evaluate(f"""() => {{
            const model = {model}, columns = [...Array(model.columnCount("body")).keys()];
            const cells = (region, row) => columns.map((at) => model.data(region, row, at));
            const rows = [...Array(Math.min(model.rowCount("body"), 9)).keys()];
            return [cells("column-header", 0), ...rows.map((row) => cells("body", row))];
        }}""")

    def download(self, button=None):
        with self.page.expect_download() as download:
            (button or self.header.get_by_role("button", name="Download")).click()
        return download.value.suggested_filename, download.value.path().read_bytes()

    def go_back(self):
        self.header.get_by_role("button", name="Back to the notebook").click()
        expect(self.header).to_have_count(0)
        expect(self.page.locator(".cw-top")).to_be_visible()

    def upload(self, name, content):
        with self.page.expect_file_chooser() as chooser:
            self.node.get_by_role("button", name="Upload", exact=True).click()
        chooser.value.set_files({"name": name, "mimeType": "text/plain", "buffer": content})

    def answer(self, text, button="Close"):
        dialog = self.page.locator(".jp-Dialog")
        expect(dialog).to_contain_text(text)
        dialog.locator(".jp-Dialog-footer").get_by_role("button", name=button).click()
        expect(dialog.filter(has_text=text)).to_have_count(0)

    def until_told(self, agent, news):
        """The agent's first reply with this news."""
        return eventually(lambda: news in (reply := agent.ok("list_files")) and reply.text)


def step_in(agent, lab):
    """Typing, running, completing and input()."""
    lab.type("rate", "5")
    lab.press("Control+Enter")
    expect(lab.cell("rate").locator(".jp-InputPrompt")).to_have_text("[2]:")
    reply = agent.run("learning_rate * 2", cell="double")
    assert "-learning_rate = 0.1  +learning_rate = 0.15" in reply.text.splitlines()[0]
    assert "0.3" in reply
    expect(lab.output("double")).to_have_text("[3]:0.3")

    lab.type("double", "learning_r", replacing=True)
    offer = lab.page.locator(".jp-Completer-item").first

    def is_offered():
        """A first completion on a busy machine can outlast JupyterLab's patience."""
        lab.press("Tab")
        with suppress(AssertionError):
            expect(offer).to_contain_text("learning_rate", timeout=15_000)
            return True

    eventually(is_offered, 90)
    lab.press("Enter")
    lab.page.keyboard.type(" = input('Rate? ')")
    lab.press("Control+Enter")
    expect(lab.bar).to_contain_text("A cell asks: Rate?")
    expect(lab.bar.get_by_label("Your input")).to_be_focused()
    lab.page.keyboard.type("high\n")
    expect(lab.output("double")).to_contain_text("Rate? high")
    assert agent.value("learning_rate") == "high"

    code = "print('begun', flush=True)\n" + until_file("never")
    agent.call("run_code", code=code, cell="long", wait=0)
    expect(lab.output("long")).to_contain_text("begun")
    expect(lab.cell("long").locator(".jp-InputPrompt")).to_have_text("[*]:")
    lab.menu("Kernel", "Interrupt Kernel")
    assert agent.finish("wait_for_run").status == "interrupted"


def use_files(agent, files):
    """Listing, viewing, downloading and uploading, in a workspace with a folder of its own."""
    agent.run("open('total #1.csv', 'w').write('month,total\\nMay,42\\n')", cell="total")
    agent.run("open('total #1.csv').read()", cell="reader")
    files.open("total #1.csv")
    assert files.table() == [["month", "total"], ["May", "42"]]
    assert files.download() == ("total #1.csv", b"month,total\nMay,42\n")
    files.go_back()

    # More than one part of a remote transfer.
    files.upload("total #1.csv", b"1234567,\n" * 600_000)
    files.answer("kept, under Artifacts", "Replace")
    expect(files.item("total #1.csv")).to_contain_text("5.1 M")
    news = files.until_told(
        agent, "a person uploaded total #1.csv (5.4 MB) as an input, replacing a file."
    )
    assert "reader" in agent.ok("read_notebook").meta["stale"]
    assert agent.value("open('total #1.csv').read() == '1234567,\\n' * 600_000") == "True"
    kept = news.partition("kept as ")[2].split()[0].rstrip(".")
    assert agent.finish("import_artifact", source=kept, path="old.csv").status == "ok"
    assert "May,42" in agent.ok("read_file", path="old.csv")


def step_in_remotely(site, agent, browsers, runtime):
    assert agent.finish("open_workspace", workspace="live", runtime=runtime).status == "ok"
    agent.run("learning_rate = 0.1", cell="rate")
    lab = Lab(browsers, site, "live", lag=300)
    step_in(agent, lab)
    use_files(agent, FileBrowser(lab))
    assert lab.errors == []
    lab.page.close()
    close(agent)
