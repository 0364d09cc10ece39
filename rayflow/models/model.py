"""A model: its networks, and the folder of safetensors files that stores them."""

import hashlib
import json
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import TypeVar

import safetensors.torch
import torch
from safetensors import SafetensorError
from torch import nn

from rayflow.errors import InputError
from rayflow.models.presets import PRESETS
from rayflow.models.satellite import SatelliteNet
from rayflow.models.segmenter import Segmenter
from rayflow.models.street import StreetNet

FORMAT_VERSION = 1
DEFAULT_FOLDER = Path(__file__).parents[1] / "weights"
DESCRIPTION_FILE = "model.json"
FILES = (DESCRIPTION_FILE, "satellite.safetensors", "street.safetensors", "segmenter.safetensors")

_Net = TypeVar("_Net", bound=nn.Module)


@dataclass(frozen=True)
class Model:
    """A model folder's files, as bytes, so that it reaches workers that cannot see the folder."""

    name: str
    files: Mapping[str, bytes]

    def __post_init__(self) -> None:
        try:
            description = json.loads(self.files[DESCRIPTION_FILE])
            version, known = description["version"], description["preset"] in PRESETS
        except (KeyError, TypeError, ValueError):
            raise InputError(
                f"{self.name} is not a rayflow model: no valid {DESCRIPTION_FILE}."
            ) from None
        if version != FORMAT_VERSION or not known:
            raise InputError(f"{self.name} was saved by a newer rayflow. Upgrade to use it.")

    @property
    def preset_name(self) -> str:
        return str(json.loads(self.files[DESCRIPTION_FILE])["preset"])

    def hash_of(self, part: str) -> str:
        return hashlib.sha256(self._weights(part)).hexdigest()

    def satellite(self) -> SatelliteNet:
        return self._loaded("satellite", SatelliteNet(PRESETS[self.preset_name]))

    def street(self) -> StreetNet:
        return self._loaded("street", StreetNet(PRESETS[self.preset_name]))

    def segmenter(self) -> Segmenter:
        return self._loaded("segmenter", Segmenter())

    def _weights(self, part: str) -> bytes:
        if f"{part}.safetensors" not in self.files:
            raise InputError(f"The model {self.name} has no {part}.safetensors.")
        return self.files[f"{part}.safetensors"]

    def _loaded(self, part: str, net: _Net) -> _Net:
        try:
            net.load_state_dict(safetensors.torch.load(self._weights(part)))
        except (SafetensorError, RuntimeError):
            raise InputError(
                f"{self.name}/{part}.safetensors is damaged, "
                f"or not of the {self.preset_name} preset."
            ) from None
        return net.eval().requires_grad_(False).to(memory_format=torch.channels_last)  # type: ignore[call-overload]


def save_part(folder: Path, preset_name: str, part: str, net: nn.Module) -> None:
    """Stores one network in half precision."""
    folder.mkdir(parents=True, exist_ok=True)
    weights = {
        name: (value.half() if value.is_floating_point() and value.ndim > 1 else value)
        .cpu()
        .contiguous()
        for name, value in net.state_dict().items()
    }
    (folder / f"{part}.safetensors").write_bytes(safetensors.torch.save(weights))
    description = {"version": FORMAT_VERSION, "preset": preset_name}
    (folder / DESCRIPTION_FILE).write_text(json.dumps(description) + "\n")
