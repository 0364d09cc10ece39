import geopandas
import numpy as np
import pandas as pd
import pyarrow
import pytest
from hypothesis import given
from hypothesis import strategies as st

from rayflow.errors import InputError
from rayflow.io.panoramas import GEOPARQUET
from rayflow.io.points import read_points
from rayflow.store import Location

EXPECTED = [("007", 50.5, -15.25, 90.0), ("Nám, 2", 50.75, 15.5, 0.0)]


def read(path, text=None):
    if text is not None:
        path.write_bytes(text if isinstance(text, bytes) else text.encode())
    points = read_points(Location(path), None)
    return list(
        zip(points.ids, points.lat.round(7), points.lon.round(7), points.heading_deg, strict=True)
    )


@pytest.mark.parametrize(
    "text",
    [
        '"id";"lat";"lon";"heading"\n"007";50,5;-15,25;90\n"Nám, 2";50,75;15,5;NA\n',
        'id,lat,lon,heading\n007,50.5,-15.25,90\n"Nám, 2",50.75,15.5,\n',
        "\ufeffID;Latitude;Longitude;Heading\r\n007;50,5;-15,25;450\r\n;;;\r\nNám, "
        "2;50,75;15,5;\r\n\r\n",
        "My survey\n\nlng\tLatitude "
        "(°)\tnote\tid\tbearing\n\u221215.25\t50.5°\tx\t007\t-270\n15.5\t50.75\t\tNám, 2",
        "id;Lat (°, WGS84);Lon (°, WGS84);heading\n007;50,5;-15,25;90\nNám, 2;50,75;15,5;",
        'id, lat, lon, heading,\r007, "50,5", "-15,25", 9e1,\r"Nám, 2", 50.75, 15.5, NA,',
    ],
)
def test_tables_as_people_save_them(tmp_path, text):
    assert read(tmp_path / "points.csv", text) == EXPECTED


@pytest.mark.parametrize(
    "name", ["plain.parquet", "geo.parquet", "p.geojson", "p.gpkg", "p.shp", "p.sqlite"]
)
def test_other_formats_and_crs(tmp_path, name):
    frame = pd.DataFrame(EXPECTED, columns=["id", "lat", "lon", "heading"])
    located = geopandas.GeoDataFrame(
        frame[["id", "heading"]], geometry=geopandas.points_from_xy(frame.lon, frame.lat), crs=4326
    ).to_crs(3857)
    {"plain.parquet": frame.to_parquet, "geo.parquet": located.to_parquet}.get(
        name, located.to_file
    )(tmp_path / name)
    assert read(tmp_path / name) == EXPECTED


@given(
    st.lists(st.tuples(st.floats(-90, 90), st.floats(-180, 180)), min_size=1),
    st.sampled_from(";\t"),
)
def test_any_position_survives_decimal_commas(tmp_path_factory, positions, delimiter):
    lines = [
        delimiter.join(map(str, row)).replace(".", ",") for row in [("lat", "lon"), *positions]
    ]
    rows = read(tmp_path_factory.mktemp("points") / "points.csv", "\n".join(lines))
    assert np.array([row[1:3] for row in rows]) == pytest.approx(np.array(positions), abs=1e-7)


def test_ids_that_gdal_turns_into_feature_numbers_are_kept(tmp_path):
    frame = geopandas.GeoDataFrame(
        {"id": [70, 2]}, geometry=geopandas.points_from_xy([1, 2], [3, 4]), crs=4326
    )
    frame.to_file(tmp_path / "p.gpkg", layer_options={"FID": "id"})
    frame.to_file(tmp_path / "p.geojson", layer_options={"ID_FIELD": "id"})
    (tmp_path / "p.geojson").rename(tmp_path / "a!b.geojson")
    for name in ("p.gpkg", "a!b.geojson"):
        assert sorted(row[:2] for row in read(tmp_path / name)) == [("2", 4), ("70", 3)]


def test_a_row_without_a_position_or_an_id_is_kept(tmp_path):
    (_, lat, _, _), (name, *_) = read(tmp_path / "p.csv", "id,lat,lon\na,,\n,1,2")
    assert np.isnan(lat) and name == "row-2"


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("x,y\n1,2", "no header with the columns lat and lon"),
        ("lat,lon\n", "has 0 points"),
        ("lat,lon\n1,2\nnorth,3", "row 3: lat is 'north'"),
        ("lat,lon\n50,5,15,2", "more values than columns"),
        ("lat,lon,heading (rad)\n1,2,3", "in metres or degrees"),
        ("lat,lat,lon\n1,2,3", "more than one lat"),
        ("id,lat,lon\na,1,2\na,3,4", "uses the id 'a' 2 times"),
        ("id,lat,lon\nNám,1,2".encode("cp1250"), "not UTF-8"),
        ('lat,lon,id\n1,2,"a\n3,4,b\n', "row 3"),
    ],
)
def test_a_doubtful_table_is_refused_with_its_cause(tmp_path, text, cause):
    with pytest.raises(InputError, match=f"p.csv.*{cause}"):
        read(tmp_path / "p.csv", text)


def test_columns_picked_from_a_geoparquet_file_are_a_plain_table(tmp_path):
    table = pyarrow.table({"lat": [50.0], "lon": [15.0]}, metadata=GEOPARQUET)
    Location(tmp_path / "picked.parquet").write_table(table)
    assert read_points(Location(tmp_path / "picked.parquet"), None).lat.tolist() == [50]
