import io
import re

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import ExifTags, Image

from rayflow.errors import InputError
from rayflow.io import output
from rayflow.io.sphere import FileNames, as_sphere
from rayflow.store import Location
from tests.helpers import snapshot


def claim(folder, seed=0, overwrite=False, kind="panoramas"):
    with output.claimed(Location(folder), kind, {"settings": {"seed": seed}}, {}, overwrite):
        pass


def test_other_settings_are_refused_and_overwrite_removes_only_what_rayflow_wrote(tmp_path):
    claim(tmp_path)
    output.part(Location(tmp_path / "panoramas"), "-1_2").write(b"ours")
    (tmp_path / "panoramas/notes.parquet").write_text("theirs")
    before = snapshot(tmp_path)
    claim(tmp_path)
    with pytest.raises(InputError, match=r"other inputs or settings \(seed\)"):
        claim(tmp_path, seed=1)
    with pytest.raises(InputError, match="another command's output"):
        claim(tmp_path, overwrite=True, kind="city")
    assert snapshot(tmp_path) == before
    claim(tmp_path, seed=1, overwrite=True)
    assert [path.name for path in (tmp_path / "panoramas").iterdir()] == ["notes.parquet"]


def test_an_overwrite_that_meets_bad_input_puts_the_old_run_back(tmp_path):
    claim(tmp_path)
    output.part(Location(tmp_path / "panoramas"), "0").write(b"old")
    before = snapshot(tmp_path)
    with pytest.raises(InputError), output.claimed(Location(tmp_path), "panoramas", {}, {}, True):
        output.part(Location(tmp_path / "panoramas"), "1").write(b"new")
        raise InputError("a raster is cut off half way")
    assert snapshot(tmp_path) == before


@pytest.mark.parametrize("name", ["manifest.json", "rayflow.json", "panoramas/part-0.parquet"])
def test_someone_elses_files_are_never_replaced(tmp_path, name):
    Location(tmp_path / name).write(b"{}")
    with pytest.raises(InputError, match="rayflow"):
        claim(tmp_path, overwrite=True)
    assert list(snapshot(tmp_path)) == [tmp_path / name]


def test_a_location_never_shows_credentials():
    assert str(Location("https://me:s3cr@t@host/town.tif?signature=abc")) == "https://host/town.tif"


@given(
    st.lists(
        st.text(min_size=1, max_size=300) | st.sampled_from(["a", "A", "..", "../x", "CON", "-rf"]),
        unique=True,
    )
)
def test_any_ids_get_safe_and_distinct_file_names(ids):
    names = list(map(FileNames(), ids))
    assert len({name.lower() for name in names}) == len(ids)
    assert all(
        re.fullmatch(r"[\w%][\w%.~+-]{0,200}\.jpg", name) and name != "CON.jpg" for name in names
    )


@given(st.floats(-89, 89), st.floats(-179, 179), st.floats(0, 359))
def test_a_sphere_keeps_its_pixels_and_says_where_and_what_it_is(lat, lon, heading):
    plain = io.BytesIO()
    Image.radial_gradient("L").resize((64, 32)).save(plain, "JPEG")
    sphere = Image.open(io.BytesIO(as_sphere(plain.getvalue(), lat, lon, heading)))
    gps = sphere.getexif().get_ifd(ExifTags.IFD.GPSInfo)
    found = [
        np.dot(np.array(gps[n + 1], float), [1, 1 / 60, 1 / 3600]) * (-1) ** (gps[n] in "SW")
        for n in (1, 3)
    ]
    assert found == pytest.approx([lat, lon], abs=1e-7)
    assert float(gps[ExifTags.GPS.GPSImgDirection]) == pytest.approx(heading, abs=0.01)
    assert (
        b'ProjectionType="equirectangular"' in sphere.info["xmp"]
        and b"Synthetic" in sphere.info["xmp"]
    )
    assert sphere.tobytes() == Image.open(plain).tobytes()
