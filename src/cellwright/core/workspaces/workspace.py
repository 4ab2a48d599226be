"""A workspace: one task's notebook, kernel and folder."""

import asyncio
import time
from contextlib import suppress
from functools import partial
from pathlib import Path

from cellwright.core.access.caller import SYSTEM, Caller
from cellwright.core.access.permissions import PermissionRequest
from cellwright.core.access.project_root import Root
from cellwright.core.access.secret_values import SecretValues
from cellwright.core.access.secret_vault import SecretOwner
from cellwright.core.artifacts.inputs import Inputs
from cellwright.core.artifacts.snapshot_files import SnapshotFiles
from cellwright.core.budgets.enforcer import BudgetEnforcer
from cellwright.core.documents.ipynb_sync import NotebookFile
from cellwright.core.documents.stored_notebook import StoredNotebook
from cellwright.core.execution.cell_cache import CellCache
from cellwright.core.execution.dataflow import Dataflow
from cellwright.core.execution.executor import Executor
from cellwright.core.execution.kernel_manager import KernelManager
from cellwright.core.execution.kernel_secrets import KernelSecrets
from cellwright.core.execution.live_widgets import LiveWidgets
from cellwright.core.execution.message_router import MessageRouter
from cellwright.core.execution.queue import KernelQueue
from cellwright.core.execution.sources import Sources
from cellwright.core.execution.stdin import StdinRouter
from cellwright.core.inputs.data_classes import DataClassGuard
from cellwright.core.inputs.downloads import Downloads
from cellwright.core.inputs.importer import InputImporter
from cellwright.core.inputs.missing_files import MissingFiles
from cellwright.core.inputs.originals import Originals
from cellwright.core.inputs.secret_files import SecretFiles
from cellwright.core.jobs.jobs import Job, Jobs
from cellwright.core.journal import Journal
from cellwright.core.machines.download_cache import DownloadCache
from cellwright.core.machines.launcher import Launcher
from cellwright.core.machines.lifecycle import MachineLifecycle
from cellwright.core.machines.locations import identity_of, notebook_place, state_folder
from cellwright.core.machines.network_policy import NetworkGuard
from cellwright.core.packages.installs import Packages
from cellwright.core.packages.pip_magic import CellInstalls
from cellwright.core.packages.planning import Planning
from cellwright.core.packages.upkeep import LayerUpkeep
from cellwright.core.project.changes import ProjectChanges
from cellwright.core.tab_sync.loop import TabSync
from cellwright.core.workspaces.only_copies import OnlyCopies
from cellwright.core.workspaces.project_transfer import ProjectTransfer
from cellwright.core.workspaces.questions import Questions
from cellwright.core.workspaces.services import Services
from cellwright.errors import Refusal
from cellwright.folder import Folder, remove_tree
from cellwright.guest.constants import INSTALL_PROMPT
from cellwright.notebook.document import Document
from cellwright.policy.rules import DataClass
from cellwright.redaction import Redactor
from cellwright.runtimes.api.files import CHANGES_FOLDER
from cellwright.runtimes.api.machine import Machine
from cellwright.store.records import Manifest, Run, RunStatus, Status
from cellwright.tasks import in_background
from cellwright.text import timestamp

_RELEASE_SECONDS = 10
_LAST_LOOK_SECONDS = 5
# Actions under these capabilities act at once. The others become runs, and are checked as such.
_IMMEDIATE = ("notebook.edit", "cell.execute", "file.write", "shell.execute")


class Workspace:
    """Builds the parts from the lowest layer up, and opens, recovers, closes and expires them."""

    def __init__(self, services: Services, manifest: Manifest, machine: Machine) -> None:
        self.manifest = manifest
        self.approvals, self.permissions = services.approvals, services.permissions
        self.artifacts, self.export_rules = services.artifacts, services.export_rules
        self.grants, self.hosts = services.grants, services.hosts
        self.providers = services.providers
        self.redactor = Redactor(parent=services.secrets.redactor_for(SecretOwner.of(manifest)))
        self.state_folder = state_folder(services.home, manifest)
        self.plots_folder = self.state_folder / "plots"
        self.staging_folder = self.state_folder / "proof"
        self._transition = asyncio.Lock()
        self._build_storage(services)
        self._build_execution(services)
        self._build_files(services)
        self._take(machine)

    def _build_storage(self, services: Services) -> None:
        manifest, index = self.manifest, services.index
        is_apart = manifest.team_root is not None
        is_withheld = partial(index.is_anothers_work, manifest.subject, None, is_apart)
        self.root = Root(Path(manifest.root), services.home, manifest.team_root, is_withheld)
        journal = self.journal = Journal(services.store, manifest)
        self.notebook = StoredNotebook(journal)
        parts = self.notebook, self.redactor, *notebook_place(self.root.own, manifest.notebook)
        rename = partial(index.rename_notebook, manifest)
        hooks = rename, partial(services.script_access_of, manifest)
        self.file = NotebookFile(journal, *parts, *hooks, lambda: self.tab.keep_up())
        self.jobs = Jobs(journal, self.approvals, self._after_work, lambda: self.queue.look())
        self.questions = Questions(
            journal, self.notebook, self.jobs, self.approvals, self.redactor, self.require_open
        )
        self.changes = ProjectChanges(
            journal,
            self.jobs,
            self.state_folder / CHANGES_FOLDER,
            self.grants,
            partial(index.protected_paths, manifest.root),
            self.is_watched,
            lambda: self.machine.current.is_shared,
        )
        self.inputs = Inputs(journal, self.root)

    def _build_execution(self, services: Services) -> None:
        journal, manifest, notebook, jobs = self.journal, self.manifest, self.notebook, self.jobs
        redactor, permissions = self.redactor, self.permissions
        folder = Folder(self.state_folder / "files", "the workspace's folder")
        hooks = self._leave_machine, redactor.add, lambda: self.is_busy, self._refusal_of_drive
        machine = self.machine = MachineLifecycle(journal, folder, self.inputs, jobs, *hooks)
        self.network = NetworkGuard(manifest, jobs, self.hosts, permissions)
        self.launcher = Launcher(
            manifest, self.grants, self.approvals, lambda: self.kernel.is_shared
        )
        self.missing_files = MissingFiles(
            manifest, self.inputs, self.artifacts, machine, permissions
        )
        self.stdin = StdinRouter(lambda: self.queue.current, redactor)
        self.router = MessageRouter(self.stdin, redactor, LiveWidgets(journal, notebook, redactor))
        self.dataflow, self.cache = Dataflow(notebook), CellCache(journal, machine)
        kernel = self.kernel = KernelManager(
            journal, notebook, machine, self.router, self.dataflow, services.spare_kernel
        )
        place = self.state_folder, self.is_watched
        self.download_cache = DownloadCache(journal, notebook, machine, self.redactor, *place)
        kept = SnapshotFiles(journal, self.artifacts, self._class_of_data)
        self.sources = Sources(journal, notebook, machine, kept, self.download_cache)
        parts = kernel, self.router, self.stdin, redactor, self.dataflow, self.cache, self.sources
        executor = Executor(journal, notebook, *parts, self.changes, self.missing_files.hint)
        self.secrets = KernelSecrets(
            manifest, services.secrets, self.approvals, machine, redactor, self.dataflow
        )
        self.queue = KernelQueue(jobs, self.file, executor, self.launcher, self.secrets)
        self.tab = TabSync(journal, notebook, jobs, machine, redactor)
        access = self.launcher, self.network, permissions, redactor
        planning = Planning(manifest, machine, *access, self.state_folder)
        self.packages = Packages(journal, notebook, self.file, kernel, self.queue, planning)
        self.layer_upkeep = LayerUpkeep(self.packages)
        self.stdin.route(INSTALL_PROMPT, CellInstalls(self.packages, kernel))
        rules = permissions, self.approvals, services.budgets
        self.budget = BudgetEnforcer(
            journal, jobs, machine, kernel, *rules, self.state_folder, self.close
        )

    def _build_files(self, services: Services) -> None:
        journal, manifest, root, notebook = self.journal, self.manifest, self.root, self.notebook
        inputs, artifacts, machine = self.inputs, self.artifacts, self.machine
        values = SecretValues(self.secrets.hide)
        self.secret_files = SecretFiles(manifest, inputs, artifacts, self.grants, values)
        self.secret_files.mask()
        self.data_classes = DataClassGuard(
            journal, inputs, machine, self.permissions, self.export_rules
        )
        self.data_classes.on_raised.add(self.network.on_narrowed.notify)
        files = inputs, artifacts, machine
        checks = self.permissions, self.budget, self.data_classes, self.secret_files
        self.downloads = Downloads(journal.store, self.network, self.budget, services.secrets)
        self.importer = InputImporter(
            journal, root, inputs, artifacts, machine, *checks, self.changes, self.downloads
        )
        self.originals = Originals(journal, root, notebook, *files, self.importer, self.permissions)
        self.only_copies = OnlyCopies(journal, root, notebook, *files)
        self.project_transfer = ProjectTransfer(
            manifest, root, notebook, *files, self.changes, self.data_classes, self.only_copies
        )

    @property
    def name(self) -> str:
        return self.manifest.name

    @property
    def document(self) -> Document:
        return self.notebook.document

    @property
    def is_busy(self) -> bool:
        return bool(self.jobs.active) or self._transition.locked() or self.machine.is_in_transit

    def _class_of_data(self, caller: Caller) -> DataClass:
        return self.data_classes.output_class(caller)

    async def store_file_changes(self) -> None:
        await self.changes.settle(spares_kernel=bool(self.queue.current))

    async def _after_work(self, job: Job) -> None:
        self.download_cache.after_code(job)
        await self.changes.end(job)
        if not self.manifest.in_place and (job.missed or job.listed):
            await self.missing_files.explain(job)

    async def is_watched(self, caller: Caller) -> bool:
        provider = self.providers.get(self.manifest.runtime)
        if not provider.project_support:
            return False
        return (await provider.project_support(caller.launch(".").confinement)).is_watched

    def require_open(self) -> None:
        if not self.manifest.status.is_open:
            state = "is closed" if self.manifest.status is Status.COMPLETED else "has expired"
            raise Refusal(
                "invalid_input",
                f'{self.name} {state}. open_workspace(workspace="{self.name}") resumes it.',
            )

    def require_files(self) -> None:
        if self.manifest.status is not Status.COMPLETED:
            self.require_open()

    async def recover(self) -> None:
        """Pick up where an earlier daemon stopped. Only a run with a `request` goes on, later."""
        idle = await self.kernel.adopt(self.secrets.recall)
        runs = [r for r in self.journal.store.unfinished_runs(self.manifest.id) if not r.request]
        for run in runs:
            run.error = "runtime_lost"
            under_way = run.executions and run.executions[-1].ended is None
            if run.kind == "close":
                run.notes.append(f"The daemon stopped during {run.id}; the release goes on.")
            elif under_way:
                run.notes.append(f"The daemon stopped during {run.id}: its output is incomplete.")
            else:
                run.notes.append(f"The daemon stopped before {run.id} was done; it is not rerun.")
            if under_way and idle and run.kind not in ("shell", "gate"):
                self.queue.follow_adopted(run, idle)
            else:
                # On a full disk, the run is settled when someone asks about it.
                with suppress(Refusal):
                    self.jobs.finish(run, "interrupted")
        await self.store_file_changes()
        if any(run.kind == "gate" for run in runs):
            await self._clear_after_gate()
        if self.manifest.status is Status.WAITING_HUMAN:
            self.manifest.status = self.journal.due_status
        if idle or runs:
            broken = [run.id for run in runs]
            self.machine.note("daemon.restarted", kernel_alive=bool(idle), runs=broken)
        self.machine.schedule_release()
        self.budget.recover()
        if self.manifest.one_shot and self.manifest.status.is_open:
            in_background(self._close_when_done())
        await self.file.merge_edits()

    async def _clear_after_gate(self) -> None:
        """Removes what an interrupted gate left. A remote worker does so when it next starts."""
        await asyncio.to_thread(remove_tree, self.staging_folder)
        machine = self.machine.current
        if machine.clean_room and not machine.remote:
            with suppress(OSError):
                await machine.clean_room().remove()

    async def _close_when_done(self) -> None:
        """Closes a one-shot workspace whose command ended with the last daemon."""
        if tasks := [job.task for job in self.jobs.active.values() if job.task]:
            await asyncio.wait(tasks)
        await self.close(SYSTEM)

    async def reopen(self, actor: str) -> None:
        async with self._transition:
            if self.manifest.status.is_open:
                return
            self.manifest.inputs_missing |= self.manifest.status is not Status.COMPLETED
            self.manifest.expires = time.time() + self.manifest.ttl
            self.machine.make_room()
            self.journal.set_status(Status.CREATED, actor, "workspace.resumed")
            self.secrets.note_changes_while_closed()

    def _take(self, machine: Machine) -> None:
        self.machine.take(machine)
        self.network.watch(machine)
        self.tab.follow(machine)

    def change_machine(self, machine: Machine, runtime: str, actor: str) -> None:
        manifest, before = self.manifest, self.manifest.runtime
        with self.journal.transaction():
            manifest.runtime, manifest.account = identity_of(machine, runtime)
            self._take(machine)
            self.machine.save()
            if manifest.runtime != before:
                self.journal.record(actor, "workspace.moved", runtime=manifest.runtime, was=before)

    def permit(self, caller: Caller, *needs: PermissionRequest) -> Caller:
        if any(need.capability in _IMMEDIATE for need in needs):
            self.journal.require_turn(caller.actor)
        return self.permissions.require(caller, self.manifest, *needs)

    def _refusal_of_drive(self) -> str | None:
        """Why Drive may not be mounted, or None. The kernel asks, for mount_drive or any cell."""
        job = self.queue.current
        try:
            if job is None or job.caller is None:
                return "Drive can be mounted only by a running cell. Call mount_drive."
            self.permit(job.caller, PermissionRequest("drive.mount", "all of the account's Drive"))
        except Refusal as refusal:
            return refusal.message
        return None

    async def look_for_changed_inputs(self, caller: Caller) -> None:
        """Finds the results that changed files have made stale, while there is still a kernel."""
        await self.originals.look(caller, is_news=False)
        if self.manifest.in_place and not self.kernel.is_shared:
            await self.queue.look(_LAST_LOOK_SECONDS)

    async def close(self, actor: str, caller: Caller | None = None) -> Run | None:
        """Closes the workspace. Returns a run if a remote machine needs its slow release."""
        reason = "The workspace was closed"

        async def sync_and_release(job: Job) -> RunStatus:
            await self.machine.sync_and_release(reason, job)
            if self.machine.is_held:
                fate = "The workspace has been opened again, and keeps its machine."
            elif self.machine.remote and self.machine.remote.is_borrowed:
                how = self.tab.by_hand("release")
                fate = f"The machine is not ours, and is left running. {how}".strip()
            else:
                fate = "The machine is released."
            job.run.notes.append(fate)
            await self.project_transfer.copy_to_project_on_close(job)
            return "ok"

        async with self._transition:
            self.journal.require_turn(actor)
            if self.manifest.status.is_open:
                self.mark_closed(actor)
                await self._stop_and_save(actor, reason)
            closing = (job.run for job in self.jobs.active.values() if job.run.kind == "close")
            is_away = self.machine.is_held or self.manifest.returns_to_project
            if (run := next(closing, None)) or not is_away:
                return run
            return self.jobs.start(self.jobs.record("close", actor), sync_and_release, caller).run

    def mark_closed(self, actor: str) -> None:
        self.journal.extend_life()
        self.journal.set_status(Status.COMPLETED, actor, "workspace.closed")

    async def expire(self) -> None:
        async with self._transition:
            if self.manifest.expires > time.time():
                return
            cleaning = {"was_open": self.manifest.status.is_open}
            self.journal.set_status(Status.CLEANING, SYSTEM, "workspace.cleaning", **cleaning)
            await self._stop_and_save(SYSTEM, "The workspace expired")
            await self.machine.give_up("The workspace expired", not self.manifest.is_strict)
            await self.only_copies.keep_before_expiry()
            self.changes.require_settled()
            await asyncio.to_thread(remove_tree, self.state_folder)
            store = self.journal.store
            with store.transaction():
                store.outputs.keep_only(self.manifest.id, {c.outputs_key for c in self.document})
                store.remove_requests_of(self.manifest)
                self.questions.withdraw_all()
                self.approvals.shelve_all(self.manifest, SYSTEM)
                self.manifest.taken_over = False
                at, kept = timestamp(self.manifest.expires), self.manifest.kept_at_expiry
                self.journal.set_status(
                    Status.EXPIRED, SYSTEM, "workspace.expired", at=at, kept=kept
                )

    async def _stop_and_save(self, actor: str, reason: str) -> None:
        await self.stop_all(actor, reason)
        await self.changes.cleanup()
        await self.download_cache.settle()
        self.tab.leave()
        self.file.check_marks_at_close()
        await self.save()
        if self.machine.remote:
            return
        await self._settle_cache()
        release = asyncio.create_task(self.machine.current.release())
        if not (await asyncio.wait([release], timeout=_RELEASE_SECONDS))[0]:
            self.journal.record(SYSTEM, "machine.release_unconfirmed")

    async def _leave_machine(self, reason: str) -> None:
        await self.kernel.stop(SYSTEM, reason, politely=True)
        await self._settle_cache()

    async def _settle_cache(self) -> None:
        if self.machine.is_up:
            await self.sources.finish_copies()
            await self.cache.finish_copies()
        else:
            self.sources.give_up_copies()
            self.cache.give_up_copies()

    async def stop_all(self, actor: str, reason: str, but: Job | None = None) -> None:
        await self.jobs.stop_all(reason, self.queue.stop_everything(actor, reason), but)

    async def save(self) -> None:
        self.notebook.commit_typing()
        self.router.flush()
        await self.file.save()
