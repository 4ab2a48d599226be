"""Does the work on a recorded disk, and then checks what each cut would have left."""

import sys
from contextlib import closing, contextmanager

from support import warm_start
from support.harness import Site, eventually, read_valid

from cellwright.daemon.link import READY
from cellwright.store.recovery.check import find_damage
from power_cut.disk import Disk
from power_cut.steps import EXPORTED_OVER, INPUTS, ORIGINALS, check_bundles
from power_cut.tracer import Tracer

_MOST_UNDOS = 8


class Trial:
    """`disk.moments` has one moment before each sync, and `replies` one after each step."""

    def __init__(self, folder, ignored=""):
        (root := folder / "disk/project").mkdir(parents=True)
        self.site, self._log = Site(folder / "disk/home", root), folder / "traced.log"
        for path, text in (ORIGINALS | INPUTS).items():
            self.site.write(path, text)
        self.disk = Disk(folder / "disk", root, ignored)
        self.promises, self.replies = [], []

    def traced(self, *command):
        return Tracer(command, self.site.env, self._log, self.disk.note_sync)

    def acknowledge(self, promise):
        self.promises.append(promise)
        self.replies.append(self.disk.acknowledge())

    def work(self, *parts):
        site = self.site
        site.home.mkdir(0o700)
        daemon = self.traced(sys.executable, "-m", "cellwright.service", site.home, 600)
        try:
            eventually(lambda: self._log.exists() and READY in self._log.read_bytes())
            agent = site.agent()
            for part in parts:
                for promise in part(site, agent):
                    self.acknowledge(promise)
        finally:
            site.leave()
            daemon.kill()
        assert "Traceback" not in self._log.read_text()
        site.env.update(warm_start.variables())

    def cut_after_reply(self, number, way):
        self.cut(self.replies[number], way)
        self.check_with_a_daemon([self.promises[number]])

    def cut_at_each_sync(self, way):
        """A daemon checks the first cut that destroys each original. Gives the number of cuts."""
        last, cuts, undone = None, 0, []
        for moment in self.disk.moments:
            if last != (state := (self.disk.tree_after(moment, way), moment.acknowledged)):
                last, cuts = state, cuts + 1
                self.cut(moment, way)
                if (destroyed := self.destroyed()) not in [[], *undone]:
                    undone.append(destroyed)
                    self.check_with_a_daemon([])
        return cuts

    def cut(self, moment, way):
        """Rebuilds the disk, and checks all that needs no daemon."""
        site = self.site
        self.disk.rebuild(self.disk.tree_after(moment, way))
        damage = find_damage(site.home / "store.db", site.home)
        assert damage is None, damage
        for notebook in site.root.rglob("*.ipynb"):
            # A bundle is filled under a hidden name.
            if not notebook.parent.name.startswith("."):
                read_valid(notebook)
        check_bundles(site.root)
        for promise in self.promises[: moment.acknowledged]:
            for path, text in promise.files.items():
                assert self._text(path) == text, f"{promise.name}: {path}"

    def _text(self, path):
        return file.read_text() if (file := self.site.root / path).exists() else None

    def destroyed(self):
        return [path for path, text in ORIGINALS.items() if self._text(path) != text]

    def check_with_a_daemon(self, promises):
        with self._daemon() as agent:
            for promise in promises:
                promise.check(self.site, agent)
            for _ in range(_MOST_UNDOS):
                if destroyed := self.destroyed():
                    owner = "own" if EXPORTED_OVER in destroyed else "main"
                    self.site.command("undo", "--workspace", owner)
            assert not self.destroyed()

    @contextmanager
    def _daemon(self):
        agent = self.site.agent()
        try:
            yield agent
        finally:
            agent.leave()
            self.site.kill_daemon()
        assert "Traceback" not in (self.site.home / "daemon.log").read_text()


@contextmanager
def trial_in(folder, **options):
    trial = Trial(folder, **options)
    with closing(trial.disk):
        yield trial
