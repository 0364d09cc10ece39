"""Training packs: labelled pictures in one zip file, small enough to copy to a GPU host."""

import io
import json
import zipfile
from collections.abc import Iterable
from pathlib import Path

import numpy as np
from PIL import Image

from rayflow.errors import InputError
from rayflow.examples import Example

FORMAT_VERSION = 2


def write_pack(path: Path, examples: Iterable[Example], jpeg_quality: int = 88) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    index = []
    with zipfile.ZipFile(path, "w") as pack:
        for number, example in enumerate(examples):
            for name, layer in example.layers.items():
                encoded = io.BytesIO()
                kind = "JPEG" if layer.ndim == 3 else "PNG"
                Image.fromarray(layer).save(encoded, kind, quality=jpeg_quality)
                pack.writestr(f"{number}/{name}", encoded.getvalue())
            index.append([example.source, list(example.layers), example.held_out])
        pack.writestr("index.json", json.dumps({"version": FORMAT_VERSION, "examples": index}))


def read_pack(path: Path) -> list[Example]:
    if not zipfile.is_zipfile(path):
        raise InputError(f"{path} is not a training pack; `python -m rayflow.datasets` makes them.")
    with zipfile.ZipFile(path) as pack:
        index = json.loads(pack.read("index.json"))
        if index["version"] != FORMAT_VERSION:
            raise InputError(f"{path} is from another release. Run `python -m rayflow.datasets`.")
        return [
            Example(
                source,
                {name: np.array(Image.open(pack.open(f"{number}/{name}"))) for name in names},
                held_out,
            )
            for number, (source, names, held_out) in enumerate(index["examples"])
        ]
