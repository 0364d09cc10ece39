"""Finds the pairs in each public set's published layout."""

import io
import posixpath
import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace

from rayflow.errors import InputError
from rayflow.io.grid import WGS84, transformer
from rayflow.io.pairs import TEST, TRAIN
from rayflow.io.tables import read_text
from rayflow.store import Location

CVUSA_TILE_M = 172.5  # 750 pixels of about 0.23 m
_LONDON_TILE_M = 128.0
_VIGOR_PIXELS = 640
_VIGOR_GSD = {
    "NewYork": 0.113248,
    "Seattle": 0.100817,
    "SanFrancisco": 0.118141,
    "Chicago": 0.111262,
}
_VIGOR_TESTED = ("SanFrancisco", "Chicago")
_CANBERRA_UTM = "EPSG:32755"


@dataclass(frozen=True)
class Item:
    """The files of one example. An aerial file is north up; a heading of None is unknown."""

    id: str
    street: Location | None
    position: tuple[float, float] | None = None
    heading_deg: float | None = 0.0
    split: str | None = None
    fov_deg: float | None = None
    aerial: Location | None = None
    aerial_width_m: float = 0
    camera: tuple[float, float] = (0.5, 0.5)  # shares of the aerial file's height and width
    elevation: Location | None = None
    aerial_labels: Location | None = None
    street_labels: Location | None = None
    landmarks: tuple[Location, Location] | None = None  # aerial, street
    tile: tuple[int, int] | None = None  # of a city, for an example with no panorama


class _Tree:
    """The files below a folder."""

    def __init__(self, folder: Location) -> None:
        self.folder, self.paths = folder, folder.required().files()
        self._by_name = {posixpath.basename(path): path for path in self.paths}

    def matching(self, pattern: str) -> Iterator[re.Match[str]]:
        return filter(None, (re.fullmatch(pattern, path) for path in self.paths))

    def named(self, name: str) -> Location | None:
        return self.folder / self._by_name[name] if name in self._by_name else None


def _london(tree: _Tree, _: float) -> Iterator[Item]:
    number = r"(-?[\d.]+(?:e-?\d+)?)"
    for found in tree.matching(rf"(.*/)?({number},{number},{number})img_street_rgb(_\d+)?\.png"):
        place, copy = found[2], found[6] or ""
        folders = f"{tree.folder.name}/{found[1]}".lower()
        yield Item(
            place + copy,
            tree.folder / found[0],
            (float(found[3]), float(found[4])),
            float(found[5]),
            TEST if "test" in folders else TRAIN if "train" in folders else None,
            aerial=tree.named(f"{place}_sate_rgb{copy}.png"),
            aerial_width_m=_LONDON_TILE_M,
            elevation=tree.named(f"{place}_sate_depth{copy}.png"),
            aerial_labels=tree.named(f"{place}_sate_label{copy}.png"),
            street_labels=tree.named(f"{place}_street_label{copy}.png"),
        )


def _cvusa(tree: _Tree, _: float) -> Iterator[Item]:
    aerials = {m[1]: m[0] for m in tree.matching(r"(?:.*/)?(?:bingmap/19|aerial)/(\w+)\.jpg")}
    splits = {
        stem: split
        for name, split in (("train-19zl.csv", TRAIN), ("val-19zl.csv", TEST))
        if (listed := tree.named(name))
        for stem in re.findall(r"panos/(\w+)\.jpg", read_text(listed))
    }
    texts = {found[1] for found in tree.matching(r"(.*)\.txt")}
    for found in tree.matching(r"(?:.*/)?(?:streetview/panos|ground)/(\w+)\.jpg"):
        aerial = aerials.get(found[1])
        item = Item(found[1], tree.folder / found[0], split=splits.get(found[1]))
        stems = [path.removesuffix(".jpg") for path in (aerial or "", found[0])]
        if texts.issuperset(
            stems
        ):  # Verde et al.'s landmarks, on the localization paper's test set
            above, below = (tree.folder / f"{stem}.txt" for stem in stems)
            item = replace(item, split=TEST, landmarks=(above, below))
        yield replace(
            item, aerial=tree.folder / aerial if aerial else None, aerial_width_m=CVUSA_TILE_M
        )


def _cvact(tree: _Tree, width_m: float) -> Iterator[Item]:
    positions, splits = {}, {}
    if data := tree.named("ACT_data.mat"):
        from scipy.io import loadmat

        saved = loadmat(io.BytesIO(data.read()), variable_names=["panoIds", "utm", "trainSet"])
        lon, lat = transformer(_CANBERRA_UTM, WGS84).transform(*saved["utm"].T)
        positions = dict(zip(saved["panoIds"].tolist(), zip(lat, lon, strict=True), strict=True))
        if "trainSet" in saved:
            trained = saved["panoIds"][saved["trainSet"]["trainInd"][0][0].ravel().astype(int) - 1]
            splits = dict.fromkeys(positions, TEST) | dict.fromkeys(trained.tolist(), TRAIN)
    for found in tree.matching(r"(?:.*/)?([^/]+?)_(?:grdView|groundview\.image)\.(?:jpg|png)"):
        names = ("_satView_polish.jpg", "_satView_polish.png", "_satview-input.png")
        aerial = next(filter(None, (tree.named(found[1] + name) for name in names)), None)
        street, position = tree.folder / found[0], positions.get(found[1])
        yield Item(
            found[1],
            street,
            position,
            split=splits.get(found[1]),
            aerial=aerial,
            aerial_width_m=width_m,
        )


def _vigor(tree: _Tree, _: float) -> Iterator[Item]:
    for found in tree.matching(rf"(?:.*/)?({'|'.join(_VIGOR_GSD)})/pano_label_balanced\.txt"):
        city, listed = found[1], tree.folder / found[0]
        for number, line in enumerate(read_text(listed).splitlines(), 1):
            if not line.strip():
                continue
            try:
                panorama, aerial, down, left = line.split()[:4]
                lat, lon = map(float, panorama.split(",")[1:3])
                camera = 0.5 + float(down) / _VIGOR_PIXELS, 0.5 - float(left) / _VIGOR_PIXELS
            except ValueError:
                raise InputError(f"{listed}, line {number} is not a VIGOR label.") from None
            if street := tree.named(panorama):
                yield Item(
                    panorama.split(",")[0],
                    street,
                    (lat, lon),
                    split=TEST if city in _VIGOR_TESTED else TRAIN,
                    aerial=tree.named(aerial),
                    aerial_width_m=_VIGOR_PIXELS * _VIGOR_GSD[city],
                    camera=camera,
                )


_LAYOUTS: dict[str, tuple[Callable[[_Tree, float], Iterator[Item]], str]] = {
    "london": (_london, "LAT,LON,HEADINGimg_street_rgb_00.png"),
    "cvusa": (_cvusa, "streetview/panos/ID.jpg and bingmap/19/ID.jpg"),
    "cvact": (_cvact, "ID_grdView.jpg and ID_satView_polish.jpg"),
    "vigor": (_vigor, "splits/CITY/pano_label_balanced.txt, CITY/panorama and CITY/satellite"),
}
NAMES = tuple(_LAYOUTS)


def public_items(layout: str, folders: list[Location], cvact_width_m: float) -> list[Item]:
    find, expected = _LAYOUTS[layout]
    items = []
    for folder in folders:
        if not (found := list(find(_Tree(folder), cvact_width_m))):
            raise InputError(f"{folder} is not laid out as {layout} is, with {expected}.")
        items += found
    return items
