import io
import struct
import zlib

import numpy as np
import pytest
from PIL import ExifTags, Image

from rayflow.errors import InputError
from rayflow.io.photos import RefusedPhoto, claimed_position, read_photo
from rayflow.io.queries import fingerprint, read_landmarks, read_queries
from rayflow.store import Location


def saved(size, kind="JPEG", orientation=1, focal_mm=None, **options):
    rgb = np.zeros((*size[::-1], 3), np.uint8)
    rgb[: size[1] // 2] = 255
    exif, file = Image.Exif(), io.BytesIO()
    exif[ExifTags.Base.Orientation] = orientation
    if focal_mm:
        exif[ExifTags.IFD.Exif] = {ExifTags.Base.FocalLengthIn35mmFilm: focal_mm}
    Image.fromarray(rgb).save(file, kind, exif=exif.tobytes(), **options)
    return file.getvalue()


@pytest.mark.parametrize("kind", ["JPEG", "PNG", "WEBP", "HEIF", "TIFF"])
def test_orientation_and_focal_length_are_honoured(kind):
    photo = read_photo(saved((300, 200), kind, orientation=6, focal_mm=24), None)
    assert photo.size == (200, 300) and photo.rgb[:, -20:].min() > 200 > photo.rgb[:, :20].max()
    assert (photo.lens.panoramic, photo.lens.fov_deg) == (False, pytest.approx(53.13, abs=0.01))


@pytest.mark.parametrize(
    ("size", "focal_mm", "given", "expected"),
    [
        ((512, 256), None, None, (360, True, "shape")),
        ((512, 256), 15, None, (360, True, "shape")),
        ((400, 200), 26, None, (73, False, "focal length")),
        ((1232, 224), None, None, (360, True, "shape")),
        ((1232, 224), None, 180, (180, True, "given")),
        ((440, 200), 26, None, (74, False, "focal length")),
        ((400, 300), 1, None, (63, False, "assumed")),
    ],
)
def test_the_field_of_view(size, focal_mm, given, expected):
    photo = read_photo(saved(size, focal_mm=focal_mm), given)
    assert (round(photo.lens.fov_deg), photo.lens.panoramic, photo.lens_source) == expected


def test_a_partial_photo_sphere_says_what_it_covers():
    tags = {
        "FullPanoWidth": 3600,
        "FullPanoHeight": 1800,
        "CroppedAreaImageWidth": 1200,
        "CroppedAreaImageHeight": 400,
        "CroppedAreaTop": 600,
    }
    xmp = " ".join(f'GPano:{name}Pixels="{value}"' for name, value in tags.items()).encode()
    lens = read_photo(saved((600, 200), xmp=xmp), None).lens
    assert (lens.fov_deg, np.degrees(lens.pitch_rad)) == pytest.approx((120, 10))


def test_bad_photos_are_refused_with_a_status():
    header = b"IHDR" + struct.pack(">IIBBBBB", 13_000, 13_000, 8, 2, 0, 0, 0)
    png = saved((64, 64), "PNG")
    enormous = png[:12] + header + zlib.crc32(header).to_bytes(4) + png[33:]
    statuses = []
    for data in (
        b"",
        b"not a photo",
        saved((900, 600))[:2000],
        enormous,
        saved((8, 8)),
        saved((32, 2400)),
    ):
        with pytest.raises(RefusedPhoto) as refusal:
            read_photo(data, None)
        statuses.append(refusal.value.status)
        assert claimed_position(data) is None
    assert statuses == ["unreadable"] * 3 + ["too_large", "too_small", "unusual_shape"]


def test_real_cameras_photos(data):
    for path in (data / "photos").iterdir():
        lens, (lat, lon) = (
            read_photo(path.read_bytes(), None).lens,
            claimed_position(path.read_bytes()),
        )
        assert lens.full_sphere if "sphere" in path.name else 40 < lens.fov_deg < 130, path
        assert 35 < lat < 65 and -10 < lon < 30, path


def test_a_folder_and_a_table_of_photos(tmp_path):
    for name in ("a [1].JPG", "day 2/b.heic", ".hidden.jpg", "Thumbs.db"):
        Location(tmp_path / name).write(b"")
    table = tmp_path / "photos.csv"
    table.write_text(
        "Photo;Latitude;lng;radius (m);heading;FOV\nday 2\\b.heic;50,5;15,5;80;0;65\na "
        "[1].JPG;;;;;\n"
    )
    assert [query.name for query in read_queries(Location(tmp_path), "")] == [
        "a [1].JPG",
        "day 2/b.heic",
    ]
    first, second = read_queries(Location(table), "")
    assert (
        first.location.exists()
        and second.location.exists()
        and second.near is second.heading_deg is None
    )
    assert (first.near, first.radius_m, first.heading_deg, first.fov_deg) == (
        (50.5, 15.5),
        80,
        0,
        65,
    )
    table.write_text('photo,radius\na.jpg,"1,500"')
    with pytest.raises(InputError, match="could be thousands or a decimal"):
        read_queries(Location(table), "")
    table.write_text("photo,lat,lon\na.jpg,50,\n")
    with pytest.raises(InputError, match="row 2: lat and lon go together"):
        read_queries(Location(table), "")


def test_a_path_that_cannot_be_opened_is_one_refused_row(tmp_path):
    (tmp_path / "photos.csv").write_text(
        f"photo,fov\n{'x' * 300}.jpg,\nhtps://me:secret@x/y.jpg,\n.,\n,60"
    )
    queries = read_queries(Location(tmp_path / "photos.csv"), "")
    assert len(queries) == 4 and fingerprint(queries)
    for query in queries:
        with pytest.raises(RefusedPhoto) as refusal:
            query.read()
        assert "secret" not in query.name + str(refusal.value)


@pytest.mark.parametrize(
    ("references", "expected"), [(("s", "West"), (-33.5, -70.25)), (("", "E"), None)]
)
def test_a_hemisphere_is_never_guessed(references, expected):
    exif, file = Image.Exif(), io.BytesIO()
    exif[ExifTags.IFD.GPSInfo] = {
        1: references[0],
        2: (33, 30, 0),
        3: references[1],
        4: (70, 15, 0),
    }
    Image.new("RGB", (64, 48)).save(file, "JPEG", exif=exif)
    assert claimed_position(file.getvalue()) == expected


def test_landmark_lists(tmp_path):
    path = tmp_path / "list.txt"
    path.write_text("1 2 Building\r\n\r\n3,4,Pavement\n5.5, 6, tree")
    assert read_landmarks(Location(path)).classes.tolist() == [3, 2, 4]
    path.write_text("1 2 Building\n3 4 Lamp")
    with pytest.raises(InputError, match="line 2"):
        read_landmarks(Location(path))


@pytest.mark.parametrize("title", ["Photo (June survey),,", "File,survey.xlsx,"])
def test_a_title_is_not_taken_for_the_header(tmp_path, title):
    (tmp_path / "list.csv").write_text(f"{title}\nphoto,lat,lon\na.jpg,50,15\n")
    (query,) = read_queries(Location(tmp_path / "list.csv"), "")
    assert (query.name, query.near) == ("a.jpg", (50, 15))
