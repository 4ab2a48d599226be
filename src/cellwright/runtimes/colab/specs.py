"""The kinds of machine, and how a runtime's name asks for one."""

from dataclasses import dataclass
from typing import Literal

from cellwright.errors import Refusal
from cellwright.text import shorten

GPUS = ("T4", "L4", "G4", "A100", "H100")
TPUS = ("v5e1", "v6e1")
_ONE_SHAPE = ("L4", "V5E1", "V6E1")
_NO_ACCELERATOR = "NONE"


@dataclass(frozen=True)
class MachineSpec:
    """A machine's accelerator and size."""

    # As Colab writes it. A listed runtime may have one that we do not know.
    accelerator: str = _NO_ACCELERATOR
    high_memory: bool = False

    @property
    def kind(self) -> Literal["CPU", "GPU", "TPU"]:
        if self.accelerator == _NO_ACCELERATOR:
            return "CPU"
        return "TPU" if self.accelerator.lower() in TPUS else "GPU"

    @property
    def has_one_shape(self) -> bool:
        return self.accelerator in _ONE_SHAPE

    def __str__(self) -> str:
        names = {"CPU": "CPU", "TPU": self.accelerator.lower(), "GPU": self.accelerator}
        return names[self.kind] + (
            "+highmem" if self.high_memory and not self.has_one_shape else ""
        )

    @property
    def runtime(self) -> str:
        return "colab" if self == MachineSpec() else f"colab:{self}"


def attachment_in(runtime: str) -> str | None:
    """The NAME of `colab:@NAME`."""
    option = runtime.partition(":")[2].strip()
    return option[1:].strip() if option.startswith("@") else None


def parse_spec(runtime: str) -> MachineSpec:
    option = runtime.strip()[len("colab") :].strip().removeprefix(":")
    accelerator, *extras = (part.strip().upper() for part in option.split("+"))
    if accelerator == "HIGHMEM":
        accelerator, extras = "", [accelerator, *extras]
    known = {"", "CPU", *(name.upper() for name in GPUS + TPUS)}
    if accelerator not in known or extras not in ([], ["HIGHMEM"]):
        raise Refusal(
            "invalid_input",
            f"Colab has no {shorten(option, 40)!r}. Use `colab` for a CPU, or `colab:` with one of "
            f"{', '.join(GPUS + TPUS)}; add +highmem for more memory.",
        )
    accelerator = _NO_ACCELERATOR if accelerator in ("", "CPU") else accelerator
    return MachineSpec(accelerator, bool(extras) and accelerator not in _ONE_SHAPE)
