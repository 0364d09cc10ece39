import shutil
import warnings

import geopandas
import numpy as np
import pytest
import rasterio
from affine import Affine
from PIL import ExifTags, Image, ImageOps

from rayflow.classes import BUILDING, ROAD, SIDEWALK
from rayflow.errors import InputError
from rayflow.geometry.window import Window
from rayflow.io.city import open_city
from rayflow.io.grid import WGS84, transformer
from rayflow.io.heights import Heights
from rayflow.settings import SourceSettings
from rayflow.store import Location
from rayflow.surface.layers import MAPPED
from rayflow.synthetic import Town
from tests.helpers import box, moved, write_geojson, write_raster


def opened(source, **options):
    return open_city(source, SourceSettings.of(options))


def around(city, lat=Town.lat, lon=Town.lon, pixels=130):
    row, column = np.floor(city.grid.places([lon], [lat])[0]).astype(int).tolist()
    return city.read(Window(row, column, row + 1, column + 1).grown(pixels))


def value_at(city, layer, east_m, north_m):
    return around(city, *moved(east_m, north_m), 0)[layer].item()


def difference(first, second):
    assert first["valid"].all() and second["valid"].all()
    return np.abs(first["rgb"].astype(int) - second["rgb"]).mean()


@pytest.fixture(scope="module")
def rgb(town):
    with rasterio.open(town[0]) as file:
        return file.read()


@pytest.mark.parametrize(
    "name",
    [
        "lonlat.tif",
        "rotated30.tif",
        "south_up.tif",
        "uint16_11bit.tif",
        "utm.jp2",
        "webmercator.tif",
        "world_file.png",
    ],
)
def test_one_place_reads_the_same_from_every_form(data, name):
    folder, spot = data / "rasters/same-place", (50.0363335, 15.7726043)
    reference = around(opened(folder / "utm.tif"), *spot, 120)
    other = around(opened(folder / name, crs="EPSG:32633"), *spot, 120)
    a_pixel_off = reference | {"rgb": np.roll(reference["rgb"], 1, axis=1)}
    assert difference(reference, other) < 0.6 * difference(reference, a_pixel_off)


def test_every_public_raster_opens_or_names_its_cause(data):
    refused = {}
    for path in (data / "rasters/public").iterdir():
        try:
            city = opened(path)
            top, left, bottom, right = city.bounds
            row, column = (top + bottom) // 2, (left + right) // 2
            assert city.imagery(Window(row, column, row, column).grown(200))["rgb"].any(), path
        except InputError as error:
            refused[path.name] = str(error)
    assert all(name in message for name, message in refused.items())
    assert {name for name, message in refused.items() if "too coarse" in message} == {
        "alpha.tif", "inverted_lat.tif", "rgb.tif", "rgb_deflate.tif", "world.rgb.tif",
    }  # fmt: skip
    assert "no CRS" in refused["rotated.tif"] and len(refused) == 6


def test_a_mosaic_shows_no_joins(tmp_path, town, rgb):
    for row, column in np.ndindex(2, 2):
        transform = Affine.scale(0.5, -0.5) @ Affine.translation(
            144 * (column - 1), 144 * (row - 1)
        )
        quarter = rgb[:, 144 * row : 144 * (row + 1), 144 * column : 144 * (column + 1)]
        write_raster(tmp_path / f"{row}{column} [a].tif", quarter, transform=transform)
    assert difference(around(opened(tmp_path)), around(opened(town[0]))) < 0.1


def test_a_plain_picture_is_placed_by_its_centre(tmp_path, town, rgb):
    Image.fromarray(rgb.transpose(1, 2, 0)).save(tmp_path / "plain.png")
    with pytest.raises(InputError, match=r"plain\.png has no position"):
        opened(tmp_path / "plain.png")
    placed = opened(tmp_path / "plain.png", center=f"{Town.lat},{Town.lon}", gsd=0.5)
    assert difference(around(placed), around(opened(town[0]))) < 0.1


def test_infrared_palettes_and_fine_pixels(tmp_path, town, rgb):
    reference = around(opened(town[0]))
    infrared = write_raster(tmp_path / "rgbn.tif", np.concatenate([rgb, rgb[:1] // 2 + 1]))
    fine = Affine.scale(0.1, -0.1) @ Affine.translation(-720, -720)
    enlarged = write_raster(tmp_path / "fine.tif", rgb.repeat(5, 1).repeat(5, 2), transform=fine)
    indexed = Image.fromarray(rgb.transpose(1, 2, 0)).quantize()
    palette = write_raster(tmp_path / "palette.tif", np.array(indexed), photometric="palette")
    with rasterio.open(palette, "r+") as file:
        file.write_colormap(
            1, dict(enumerate(map(tuple, np.reshape(indexed.getpalette(), (-1, 3)))))
        )
    assert [
        difference(reference, around(opened(path))) < 2.5 for path in (infrared, enlarged, palette)
    ] == [True] * 3


@pytest.mark.parametrize(("fill", "nodata"), [(0, 0), (0, None), (255, None)])
def test_a_collar_is_not_imagery_but_a_pure_colour_is(tmp_path, rgb, fill, nodata):
    collared = rgb.copy()
    collared[:, :, :60], collared[0, :, 200:] = fill, 0
    city = opened(write_raster(tmp_path / "collar.tif", collared, nodata=nodata))
    assert [value_at(city, "valid", east_m, 0) for east_m in (-60, 0, 50)] == [False, True, True]


def test_a_cut_off_file_is_named(tmp_path, town):
    (tmp_path / "cut.tif").write_bytes(town[0].read_bytes()[:60_000])
    with pytest.raises(InputError, match=r"cut\.tif cannot be read"):
        around(opened(tmp_path / "cut.tif"))


EAST = np.linspace(0, 1, 288, dtype=np.float32)
HEIGHT_RASTERS = {
    "hillside": lambda m: m + 400 + 25 * EAST,
    "coast": lambda m: m + 0.3 + 20 * np.maximum(EAST - 0.45, 0),
    "no data for the ground": lambda m: np.where(m > 0, m, np.nan),
    "a collar of zeros": lambda m: (m + 220) * (EAST > 0.03),
    "bytes with a collar": lambda m: np.where(EAST > 0.03, m.round(), 255).astype(np.uint8),
    "undeclared fillers": lambda m: np.where(EAST > 0.03, m, -99),
}


@pytest.mark.parametrize("form", HEIGHT_RASTERS)
def test_every_form_of_height_raster_gives_the_same_heights(tmp_path, town, form):
    with rasterio.open(town[1]) as file:
        path = write_raster(tmp_path / "dsm.tif", HEIGHT_RASTERS[form](file.read(1)))
    plain, other = (
        around(opened(town[0], dsm=dsm))["dsm_dm"].astype(int) for dsm in (town[1], path)
    )
    assert plain.max() >= 128 and np.abs(plain - other).max() <= 10


@pytest.mark.parametrize(
    ("unit", "scale", "sea_m"), [("dm", 10, 0), ("dm", 10, 220), ("cm", 100, 220)]
)
def test_other_units_are_not_taken_for_metres(tmp_path, town, unit, scale, sea_m):
    with rasterio.open(town[1]) as file:
        path = write_raster(
            tmp_path / "dsm.tif", ((file.read(1) + sea_m) * scale).round().astype(np.uint16)
        )
    with pytest.raises(InputError, match="--dsm-unit"):
        opened(town[0], dsm=path)
    stated, metres = opened(town[0], dsm=path, dsm_unit=unit), opened(town[0], dsm=town[1])
    assert np.abs(around(stated)["dsm_dm"].astype(int) - around(metres)["dsm_dm"]).max() <= 10


def test_the_real_height_rasters_are_told_apart(data):
    towns = data / "towns"
    for name, unit, above_ground in (
        ("pardubice/ndsm_10m.tif", None, True),
        ("pardubice/dtm_20m.tif", None, False),
        ("pardubice/building_height_dm.tif", "dm", True),
        ("autzen/ndsm_dm.tif", "dm", True),
    ):
        city = opened(
            towns / ("autzen/autzen.jpg" if "autzen" in name else "pardubice/centre_ortho.tif")
        )
        assert (
            Heights(Location(towns / name), None, city.grid, city.bounds, unit, None).above_ground
            == above_ground
        ), name


@pytest.mark.parametrize(
    ("tags", "drivable"),
    [
        ([{"highway": ["residential", "tertiary"]}, {"highway": ["footway"]}], 1),
        ([{"FCLASS": "Local"}, {"FCLASS": "Arterial"}], 2),
        ([{"class": kind} for kind in ("Local", "Arterial", "Service")], 3),
        ([{"highway": "US 101"}, {"highway": None}], 2),
        ([{"class": "Residential"}, {"class": "standard_gauge"}], 1),
        ([{"highway": "service"}, {"highway": "service", "tunnel": "building_passage"}], 1),
    ],
)
def test_which_lines_are_drivable(tmp_path, town, tags, drivable):
    lines = [([(-50, 20 * n), (50, 20 * n)], properties) for n, properties in enumerate(tags)]
    roads = write_geojson(tmp_path / "roads.geojson", "LineString", lines)
    assert len(opened(town[0], roads=roads).road_lines()) == drivable


def test_inputs_elsewhere_are_refused(tmp_path, town):
    far = Affine.translation(5000, 0) @ Affine.scale(0.5, -0.5)
    with pytest.raises(InputError, match=r"dsm\.tif does not overlap"):
        opened(
            town[0],
            dsm=write_raster(tmp_path / "dsm.tif", np.ones((9, 9), np.float32), transform=far),
        )
    roads = write_geojson(tmp_path / "roads.geojson", "LineString", [([(5000, 0), (5100, 0)], {})])
    with pytest.raises(InputError, match=r"Nothing in .*roads\.geojson lies on the imagery"):
        opened(town[0], roads=roads)
    write_geojson(roads, "LineString", [([(0, 0), (50, 0)], {})])
    with pytest.raises(InputError, match="has no Polygon"):
        opened(town[0], buildings=roads)


@pytest.mark.parametrize("suffix", ["geojson", "gpkg", "shp"])
def test_buildings_take_a_height_or_levels_in_any_crs(tmp_path, town, suffix):
    properties = [{"height": "12,5 m"}, {"height": "100 ft"}, {"levels": "4"}, {"height": "tall"}]
    features = [(box(20 * n - 40, 0, 20 * n - 30, 10), tags) for n, tags in enumerate(properties)]
    frame = geopandas.read_file(write_geojson(tmp_path / "wgs84.geojson", "Polygon", features))
    frame.to_crs(32632).to_file(tmp_path / f"buildings.{suffix}")
    city = opened(town[0], buildings=tmp_path / f"buildings.{suffix}")
    assert [value_at(city, "roof_dm", east_m, 5) for east_m in (-35, -15, 5, 25)] == [
        125,
        305,
        120,
        0,
    ]
    assert [
        value_at(city, "marks", 25, 5),
        value_at(city, "marks", 15, 5),
        value_at(city, "marks", 0, 60),
    ] == [BUILDING, MAPPED, 0]


def test_an_openstreetmap_extract_gives_roads_and_buildings(tmp_path, town):
    ways = [
        ([(-50, 0), (50, 0)], {"highway": "residential"}),
        ([(-50, 20), (50, 20)], {"highway": "footway"}),
        ([(-50, 40), (50, 40)], {"highway": "primary", "tunnel": "yes"}),
        ([(-50, 60), (50, 60)], {"waterway": "river"}),
        (box(0, -30, 10, -20), {"building": "yes", "building:levels": "5"}),
        (box(-60, -60, -40, -40), {"landuse": "grass"}),
    ]
    nodes, elements = [], []
    for number, (corners, tags) in enumerate(ways, 1):
        ids = [len(nodes) + 1 + n for n in range(len(corners))]
        nodes += [
            '<node id="{}" lat="{}" lon="{}"/>'.format(i, *moved(*c))
            for i, c in zip(ids, corners, strict=True)
        ]
        members = [f'<nd ref="{i}"/>' for i in ids + ids[: len(ids) > 2]]
        members += [f'<tag k="{key}" v="{value}"/>' for key, value in tags.items()]
        elements.append(f'<way id="{number}">{"".join(members)}</way>')
    extract = tmp_path / "town.osm"
    extract.write_text(f'<?xml version="1.0"?><osm version="0.6">{"".join(nodes + elements)}</osm>')
    city = opened(town[0], roads=extract, buildings=extract)
    assert len(city.road_lines()) == 1
    assert [value_at(city, "marks", 0, north_m) for north_m in (0, 20, 40, 60)] == [
        ROAD,
        SIDEWALK,
        0,
        0,
    ]
    assert [value_at(city, "roof_dm", 5, -25), value_at(city, "marks", -50, -50)] == [150, 0]


@pytest.mark.parametrize(
    ("epsg", "lon", "lat"), [(2065, 15.77, 50.04), (31469, 14.4, 51.2), (27700, -0.12, 51.5)]
)
def test_a_raster_on_an_old_datum_lies_where_its_coordinates_say(tmp_path, epsg, lon, lat):
    x, y = transformer(WGS84, f"EPSG:{epsg}").transform(lon, lat)
    bands = np.full((3, 600, 600), 100, np.uint8)
    bands[:, 296:304, 296:304] = 250
    transform = Affine(0.5, 0, x - 150, 0, -0.5, y + 150)
    layers = around(
        opened(write_raster(tmp_path / "a.tif", bands, f"EPSG:{epsg}", transform)), lat, lon
    )
    assert layers["valid"].all()
    assert np.argwhere(layers["rgb"][..., 0] > 175).mean(axis=0) == pytest.approx([130, 130], abs=1)


def test_a_tiles_thin_black_edge_does_not_cover_its_neighbour(tmp_path, town, rgb):
    west = rgb[..., :150].copy()
    west[..., -4:] = 0
    write_raster(tmp_path / "a.tif", west, transform=Affine(0.5, 0, -72, 0, -0.5, 72))
    write_raster(tmp_path / "b.tif", rgb[..., 138:], transform=Affine(0.5, 0, -3, 0, -0.5, 72))
    assert difference(around(opened(tmp_path)), around(opened(town[0]))) < 0.1


@pytest.mark.parametrize(
    ("kind", "fill"), [("i2", -9999), ("f4", -3.4e38), ("u2", 4095), ("u2", 255)]
)
def test_an_undeclared_fill_is_a_collar(tmp_path, rgb, kind, fill):
    collared = rgb.astype(kind) * 8
    collared[:, :, :60] = fill
    city = opened(write_raster(tmp_path / "collar.tif", collared))
    assert [value_at(city, "valid", east_m, 0) for east_m in (-60, 0)] == [False, True]


def test_bands_are_taken_by_their_descriptions(tmp_path, town, rgb):
    with rasterio.open(write_raster(tmp_path / "bgr.tif", rgb[::-1]), "r+") as file:
        file.descriptions = "Blue", "Green", "Red"
    assert difference(around(opened(tmp_path / "bgr.tif")), around(opened(town[0]))) == 0


@pytest.mark.parametrize("orientation", range(1, 9))
def test_a_plain_picture_is_placed_as_viewers_show_it(tmp_path, rgb, orientation):
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = orientation
    Image.fromarray(rgb[:, :270].transpose(1, 2, 0)).save(tmp_path / "tagged.jpg", exif=exif)
    ImageOps.exif_transpose(Image.open(tmp_path / "tagged.jpg")).save(tmp_path / "shown.png")
    tagged, shown = (
        around(opened(tmp_path / name, center=f"{Town.lat},{Town.lon}", gsd=0.5), pixels=100)
        for name in ("tagged.jpg", "shown.png")
    )
    assert difference(tagged, shown) < 2


@pytest.mark.parametrize(
    ("name", "scale"),
    [("Foot_US", 3.2808), ("ftUS", 3.2808), ("decimetre", 10), ("centimeters", 100), ("Meter", 1)],
)
def test_a_height_rasters_own_unit_is_used(tmp_path, town, name, scale):
    with rasterio.open(town[1]) as file:
        path = write_raster(tmp_path / "dsm.tif", file.read(1) * scale)
    if scale == 100:
        with pytest.raises(InputError, match="--dsm-unit"):
            opened(town[0], dsm=path)
    with rasterio.open(path, "r+") as file:
        file.units = (name,)
    stated, metres = (around(opened(town[0], dsm=dsm))["dsm_dm"] for dsm in (path, town[1]))
    assert np.abs(stated.astype(int) - metres).max() <= 1


def test_shapefiles_and_geojson_as_people_save_them(tmp_path, town):
    features = [(box(0, 0, 10, 10), {"building:levels": "5", "name": "Náměstí"})]
    frame = geopandas.read_file(write_geojson(tmp_path / "a.geojson", "Polygon", features))
    (tmp_path / "folder").mkdir()
    with warnings.catch_warnings(action="ignore"):  # that the column's name is cut short
        frame.to_file(tmp_path / "folder/a.shp", encoding="cp1250")
    zipped = shutil.make_archive(tmp_path / "zipped", "zip", tmp_path, "folder")
    assert value_at(opened(town[0], buildings=zipped), "roof_dm", 5, 5) == 150

    (tmp_path / "folder/a.cpg").write_text("UTF-8")
    with pytest.raises(InputError, match=r"a\.shp has text in another encoding"):
        opened(town[0], buildings=tmp_path / "folder/a.shp")

    unnamed = tmp_path / "metres.geojson"
    unnamed.write_text(frame.to_crs(32632).set_crs(None, allow_override=True).to_json())
    with pytest.raises(InputError, match="no CRS that fits"):
        opened(town[0], buildings=unnamed)
    assert value_at(opened(town[0], buildings=unnamed, crs="EPSG:32632"), "roof_dm", 5, 5) == 150
