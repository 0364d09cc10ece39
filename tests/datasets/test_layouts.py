import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image
from scipy.io import savemat

from rayflow.datasets.layouts import Item, public_items
from rayflow.datasets.public import aerial_layers
from rayflow.datasets.split import APART_M, split_by_place
from rayflow.store import Location
from tests.helpers import moved


def laid_out(folder, files):
    for name, content in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        content.save(folder / name) if isinstance(content, Image.Image) else (
            folder / name
        ).write_text(content)
    return [Location(folder)]


@pytest.mark.parametrize(("layout", "count"), [("london", 7), ("cvusa", 33), ("cvact", 14)])
def test_the_real_samples_are_found_with_their_aerial_pictures(data, layout, count):
    items = public_items(layout, [Location(data / "pairs" / layout)], 73)
    assert len(items) == count and all(item.aerial for item in items)
    assert {item.split for item in split_by_place(items, 0.2)} >= {"train", "test"}


def test_cvusas_published_split_stands(tmp_path):
    files = {f"{side}/{n}.jpg": "" for side in ("bingmap/19", "streetview/panos") for n in "abc"}
    files["splits/val-19zl.csv"] = "bingmap/19/b.jpg,streetview/panos/b.jpg,annotations/b.png\r\n"
    items = split_by_place(public_items("cvusa", laid_out(tmp_path, files), 73), 0.2)
    assert [item.split for item in items] == ["train", "test", "train"]


def test_cvacts_positions_come_from_its_mat_file(tmp_path):
    folders = laid_out(
        tmp_path, {"streetview/ab_grdView.jpg": "", "satview_polish/ab_satView_polish.jpg": ""}
    )
    savemat(tmp_path / "ACT_data.mat", {"panoIds": ["ab"], "utm": [[693000.0, 6093000.0]]})
    (item,) = public_items("cvact", folders, 73)
    assert item.aerial and item.position == pytest.approx((-35.29, 149.12), abs=0.02)


def test_vigors_offsets_put_the_camera_in_the_middle(tmp_path):
    aerial = np.zeros((640, 640, 3), np.uint8)
    aerial[410:430, 360:380] = 255  # around row 320 + 100 and column 320 + 50
    files = {
        "Chicago/satellite/s.png": Image.fromarray(aerial),
        "Chicago/panorama/p,41.8,-87.6,.jpg": "",
        "splits/Chicago/pano_label_balanced.txt": "p,41.8,-87.6,.jpg s.png 100.0 -50.0 t.png 0 0\n",
    }
    (item,) = public_items("vigor", laid_out(tmp_path, files), 73)
    assert (item.position, item.split) == ((41.8, -87.6), "test")
    bright = np.argwhere(aerial_layers(item)[0]["rgb"][..., 0] > 128)
    assert bright.mean(axis=0) + 0.5 == pytest.approx([192, 192], abs=1)


@given(st.integers(0, 1000), st.integers(1, 80), st.sampled_from([20, 300, 3000]))
def test_no_training_place_is_near_a_test_place(seed, count, side_m):
    offsets = np.random.default_rng(seed).uniform(0, side_m, (count, 2))
    items = split_by_place([Item(str(n), None, moved(*at)) for n, at in enumerate(offsets)], 0.2)
    train, test = (offsets[[item.split == split for item in items]] for split in ("train", "test"))
    assert len(train) and (len(test) or side_m < 3000 or count == 1)
    assert (np.linalg.norm(train[:, None] - test, axis=2) > APART_M - 0.1).all()
