"""A model: the folder of safetensors files that stores its networks.

Its description and hashes are read without torch, which takes seconds to import.
"""

import hashlib
import json
from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar, get_args

from rayflow.errors import InputError
from rayflow.models.presets import PRESETS, Preset, Variant
from rayflow.store import Location

if TYPE_CHECKING:
    from torch import nn

    from rayflow.models.satellite import SatelliteNet
    from rayflow.models.segmenter import Segmenter
    from rayflow.models.street import StreetNet

FORMAT_VERSION = 2
DEFAULT_FOLDER = Path(__file__).parents[1] / "weights"
DESCRIPTION_FILE = "model.json"
FILES = ("satellite.safetensors", "street.safetensors", "segmenter.safetensors", DESCRIPTION_FILE)
_Net = TypeVar("_Net", bound="nn.Module")


@dataclass(frozen=True)
class Model:
    """A model folder's files, as bytes, so that it reaches workers that cannot see the folder."""

    name: str
    files: Mapping[str, bytes]

    def __post_init__(self) -> None:
        try:
            known = self._description["version"] in (1, 2) and self.preset_name in PRESETS
        except (KeyError, TypeError, ValueError):
            raise InputError(
                f"{self.name} is not a rayflow model: no valid {DESCRIPTION_FILE}."
            ) from None
        if not known or self.variant not in get_args(Variant):
            raise InputError(f"{self.name} was saved by a newer rayflow. Upgrade to use it.")

    @classmethod
    def read(cls, name: str, option: str = "--model") -> "Model":
        """`default`, or a folder."""
        shipped = name in ("default", "compact")
        folder = Location(DEFAULT_FOLDER if shipped else name)
        if not folder.is_folder():
            cause = "there is no such model folder"
            if name == "paper":
                cause = "that preset ships without weights. Train it, and give the run's folder"
            raise InputError(f"{option} {folder}: {cause}.")
        files = {file: (folder / file).read() for file in FILES if (folder / file).exists()}
        return cls("default" if shipped else str(folder), files)

    @classmethod
    def empty(cls, preset_name: str, variant: Variant) -> "Model":
        description = {"version": FORMAT_VERSION, "preset": preset_name, "variant": variant}
        return cls("new", {DESCRIPTION_FILE: f"{json.dumps(description)}\n".encode()})

    def with_part(self, part: str, net: "nn.Module") -> "Model":
        """The same model with one network replaced, in half precision."""
        import safetensors.torch

        weights = {
            name: (value.half() if value.is_floating_point() and value.ndim > 1 else value)
            .cpu()
            .contiguous()
            for name, value in net.state_dict().items()
        }
        stored = safetensors.torch.save(weights)
        return replace(self, files={**self.files, f"{part}.safetensors": stored})

    def write(self, folder: Location) -> None:
        for file in FILES:  # the description last, since it is what makes a folder a model
            if file in self.files:
                (folder / file).write(self.files[file])

    @property
    def _description(self) -> dict[str, Any]:
        return dict(json.loads(self.files[DESCRIPTION_FILE]))

    @property
    def preset_name(self) -> str:
        return str(self._description["preset"])

    @property
    def preset(self) -> Preset:
        return PRESETS[self.preset_name]

    @property
    def variant(self) -> Variant:
        return self._description.get("variant", "full")

    def hashes(self, *parts: str) -> dict[str, str]:
        """For a job's record."""
        return {f"{part}_sha256": self.hash_of(part) for part in parts}

    def hash_of(self, part: str) -> str:
        return hashlib.sha256(self._weights(part)).hexdigest()

    def check(self, *parts: str) -> None:
        """Damaged weights should fail at once, and not in an actor. The shipped ones are tested."""
        for part in parts if self.name != "default" else ():
            getattr(self, part)()

    def satellite(self) -> "SatelliteNet":
        from rayflow.models.satellite import SatelliteNet

        return self._loaded("satellite", SatelliteNet(self.preset))

    def street(self) -> "StreetNet":
        from rayflow.models.street import StreetNet

        return self._loaded("street", StreetNet(self.preset, self.variant))

    def segmenter(self) -> "Segmenter":
        from rayflow.models.segmenter import Segmenter

        return self._loaded("segmenter", Segmenter())

    def _weights(self, part: str) -> bytes:
        if f"{part}.safetensors" not in self.files:
            raise InputError(f"The model {self.name} has no {part}.safetensors.")
        return self.files[f"{part}.safetensors"]

    def _loaded(self, part: str, net: _Net) -> _Net:
        import safetensors.torch
        import torch

        try:
            weights = safetensors.torch.load(self._weights(part))
            if part == "street" and self._description["version"] == 1:
                # Version 1 had two more inputs, for what the draft now shows by itself.
                for name in ("refiner.down.0.weight", "generator.down.0.weight"):
                    weights[name] = weights[name][:, :-2]
            net.load_state_dict(weights)
        except (safetensors.SafetensorError, RuntimeError, KeyError):
            raise InputError(
                f"{self.name}/{part}.safetensors is damaged, "
                f"or not of the {self.preset_name} preset."
            ) from None
        return net.eval().requires_grad_(False).to(memory_format=torch.channels_last)
