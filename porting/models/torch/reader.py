"""The reader of live torch modules."""

import sys
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

from poolserve.kernels import forking
from poolserve.porting.models.reader import FoundLayer, Reader
from poolserve.schemas.targets import ModelFormat

if TYPE_CHECKING:
    import torch


@dataclass
class RecordedRun:
    """The pooling calls of one run of a module. A module declares no inputs, and every size was seen."""

    layers: list[FoundLayer]
    format: ModelFormat = ModelFormat.TORCH_MODULE
    inputs: dict[str, list[int | None] | None] = field(default_factory=dict)
    assumed_batch: list[str] = field(default_factory=list)

    def unexamined(self) -> list[str]:
        """Return nothing: a module whose calls cannot all be seen is refused."""
        return []


class TorchReader(Reader[RecordedRun]):
    description = "a torch.nn.Module"

    def takes(self, source: object) -> bool:
        # Whoever has a module has imported torch, which is too slow to import just to ask.
        module_class = getattr(sys.modules.get("torch.nn"), "Module", None)
        return module_class is not None and isinstance(source, module_class)

    def read(self, source: "torch.nn.Module", example_input: Any) -> RecordedRun:
        if example_input is None:
            raise TypeError("a module is checked by running it, so give an example_input")
        with forking.postponed():
            from poolserve.porting.models.torch.layers import layers_of

        return RecordedRun(layers_of(source, example_input))
