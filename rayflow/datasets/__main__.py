"""`python -m rayflow.datasets DATA PACKS`: labels and packs the default model's training data."""

from pathlib import Path

import typer
from huggingface_hub import hf_hub_download
from safetensors.torch import load_file, save_file

from rayflow.datasets.aerial import aerial_examples
from rayflow.datasets.roofs import with_roofs
from rayflow.datasets.street import labelled_photos, panoramas
from rayflow.datasets.teacher import Teacher
from rayflow.metrics.perceptual import vgg_weights
from rayflow.training.packs import write_pack
from rayflow.training.pretrained import TRUNK_FILE, VGG_FILE


def main(data: Path, packs: Path) -> None:
    """Writes three packs, each under 64 MiB, and the ImageNet weights that training starts from."""
    write_pack(packs / "aerial.zip", with_roofs(list(aerial_examples(data))), jpeg_quality=85)
    photos = list(labelled_photos(data))
    write_pack(packs / "photos.zip", photos)
    teacher = Teacher([photo for photo in photos if not photo.held_out][::4])
    write_pack(packs / "street.zip", panoramas(data, teacher), jpeg_quality=95)
    resnet = load_file(hf_hub_download("timm/resnet18.a1_in1k", "model.safetensors"))
    trunk = {
        name: value.half() if value.is_floating_point() else value
        for name, value in resnet.items()
        if not name.startswith(("layer4", "fc"))
    }
    save_file(trunk, packs / TRUNK_FILE)
    save_file({name: value.half() for name, value in vgg_weights().items()}, packs / VGG_FILE)


if __name__ == "__main__":
    typer.run(main)
