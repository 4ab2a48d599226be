"""The runtimes `jupyter:NAME`: a folder and two kernels on a server that others may use too."""

from cellwright.errors import Refusal
from cellwright.folder import Entry
from cellwright.runtimes.api.launch import Handle, Progress
from cellwright.runtimes.api.machine import Machine, MachineEvents
from cellwright.runtimes.api.provider import MachineRequest, Provider
from cellwright.runtimes.jupyter.address import NamedAddress
from cellwright.runtimes.jupyter.machine import ServerLayout, ServerMachine
from cellwright.runtimes.remote.machine import refuse_in_place
from cellwright.runtimes.support.http import FIRST_CONTACT_SECONDS, Network
from cellwright.settings import Settings
from cellwright.text import shorten


class JupyterProvider(Provider):
    """Provides the servers that the setting `jupyter` names."""

    async def acquire(self, request: MachineRequest) -> Machine:
        assert request.settings
        refuse_in_place(request)
        name, servers = request.runtime.partition(":")[2].strip(), request.settings.jupyter
        if name not in servers:
            known = ", ".join(f"jupyter:{known}" for known in servers)
            advice = f"Use one of: {known}." if known else "A person sets them up in `jupyter`."
            raise Refusal(
                "runtime_unavailable", f"There is no Jupyter server {shorten(name, 60)!r}. {advice}"
            )
        handle = {"name": name, "held": False, "abandoned": False}
        return await self.adopt(request, {**handle, **_access(request.settings, name)})

    async def adopt(self, request: MachineRequest, handle: Handle) -> Machine:
        return JupyterMachine(request.state_folder.name, dict(handle))


def _access(settings: Settings, name: str) -> Handle:
    return {
        "url": settings.jupyter[name],
        "variables": dict(settings.variables),
        "timeout": settings.remote_timeout,
    }


def _address(handle: Handle) -> NamedAddress:
    network = Network(handle["variables"], handle["timeout"])
    return NamedAddress(f"jupyter:{handle['name']}", handle["url"], network)


class JupyterMachine(ServerMachine):
    """A workspace on a named server, which costs nothing and keeps the folder until it is saved."""

    idle_limit = None
    hourly_cost = 0.0

    def __init__(self, workspace: str, handle: Handle) -> None:
        address = self._address = _address(handle)
        place = f"cellwright/{workspace}"
        layout = ServerLayout(None, f"{place}/files", f"{place}/transfers")
        super().__init__(address.name, handle, address, workspace, layout, address.kernel_name)

    @property
    def is_held(self) -> bool:
        return bool(self.handle["held"])

    def report_to(self, events: MachineEvents) -> None:
        super().report_to(events)
        # Servers pass their token on to kernels, where `!env` would show it.
        events.hide(self._address.token)

    def update(self, settings: Settings) -> None:
        if self.handle["name"] in settings.jupyter:
            access = _access(settings, self.handle["name"])
            address = _address({**self.handle, **access})
            if address.url == self._address.url or not self.is_held:
                self.handle.update(access)
                self.server.address = self._address = address
                self.events.hide(address.token)

    async def bring_up(self, progress: Progress) -> None:
        progress(f"connecting to {self.runtime}")
        specs = await self.server.json(
            "GET", "api/kernelspecs", outage_seconds=FIRST_CONTACT_SECONDS
        )
        if self._address.kernel_name not in (names := specs.get("kernelspecs", {})):
            raise Refusal(
                "runtime_unavailable",
                f"{self.runtime} has no kernel {self._address.kernel_name}. Have a person add "
                f"kernel=NAME to its URL, with one of: {', '.join(names)}.",
            )
        self.handle.update(held=True, abandoned=False)
        self.events.save()
        await self.rpc.current()

    async def own_files(self) -> list[Entry]:
        return await self.files_since(0)

    def abandon_folder(self) -> None:
        self.handle["abandoned"] = True

    async def release(self) -> None:
        await self.cleanup(with_folder=self.handle["abandoned"])
        self.handle["held"] = False
        self.events.save()
