import errno
import io
from contextlib import suppress

import numpy as np
import pytest
import rasterio
import rasterio.shutil
import s3fs

from rayflow.errors import AccessError, Dispossessed, StoreError
from rayflow.geometry.window import Window
from rayflow.io import output
from rayflow.io.city import open_city
from rayflow.settings import SourceSettings
from rayflow.store import Location
from tests.helpers import write_raster


@pytest.fixture
def fresh_clients():
    """An S3 client reads the environment once."""
    s3fs.S3FileSystem.clear_instance_cache()
    yield
    s3fs.S3FileSystem.clear_instance_cache()


def test_imagery_on_s3_is_read_by_range(tmp_path, s3, monkeypatch):
    noise = np.random.default_rng(0).integers(1, 255, (3, 4096, 4096), np.uint8)
    file = write_raster(tmp_path / "big.tif", noise, tiled=True)
    s3.fs.put_file(str(file), "rayflow/big.tif")
    fetched, read = [], Location.read
    monkeypatch.setattr(Location, "read", lambda *a: fetched.append(read(*a)) or fetched[-1])
    remote, local = (
        open_city(source, SourceSettings()) for source in ("s3://rayflow/big.tif", file)
    )
    window = (
        Window(*local.bounds[:2], *local.bounds[:2]).grown(1000).overlap(local.bounds.grown(-900))
    )
    assert (remote.imagery(window)["rgb"] == local.imagery(window)["rgb"]).all()
    assert 0 < sum(map(len, fetched)) < file.stat().st_size / 5


def test_a_store_that_fails_in_a_raster_is_not_blamed_on_the_file(town, s3, monkeypatch):
    s3.fs.put_file(str(town[0]), "rayflow/mosaic/tile.tif")
    with rasterio.open(town[0]) as tile:
        rasterio.shutil.copy(tile, town[0].with_suffix(".vrt"), driver="VRT")
    s3.fs.pipe_file(
        "rayflow/mosaic/all.vrt",
        town[0].with_suffix(".vrt").read_bytes().replace(b"imagery.tif", b"tile.tif"),
    )
    city = open_city("s3://rayflow/mosaic/all.vrt", SourceSettings())

    def down(*_):
        raise StoreError("the store failed")

    with monkeypatch.context() as patch, pytest.raises(StoreError):
        patch.setattr(Location, "read", down)
        city.imagery(city.bounds)
    assert (
        city.imagery(city.bounds)["rgb"]
        == open_city(town[0], SourceSettings()).imagery(city.bounds)["rgb"]
    ).all()


def test_a_repeated_overwrite_resumes_and_keeps_the_run_that_it_replaces(tmp_path):
    def interrupted(seed):
        job = {"settings": {"seed": seed}}
        with (
            suppress(KeyboardInterrupt),
            output.claimed(Location(tmp_path), "panoramas", job, {}, True) as folder,
        ):
            found = output.finished_parts(folder / "panoramas")
            output.part(folder / "panoramas", str(seed)).write(b"")
            if seed:
                raise KeyboardInterrupt
            output.write_manifest(folder, {}, {}, 0)
        return found

    assert [interrupted(seed) for seed in (0, 1, 1, 2)] == [[], [], ["1"], []]
    assert (tmp_path / ".rayflow-replaced/panoramas/part-0.parquet").exists()


def test_a_profile_gives_the_endpoint_and_the_credentials(tmp_path, s3, monkeypatch, fresh_clients):
    endpoint, _, key, secret, _ = s3.variables.values()
    (tmp_path / "config").write_text(
        "[profile "
        f"mine]\nendpoint_url={endpoint}\naws_access_key_id={key}\naws_secret_access_key={secret}"
    )
    for name in ("AWS_ENDPOINT_URL", "AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY"):
        monkeypatch.delenv(name)
    monkeypatch.setenv("AWS_CONFIG_FILE", str(tmp_path / "config"))
    monkeypatch.setenv("AWS_PROFILE", "mine")
    Location("s3://rayflow/by-profile").write(b"yes")
    assert s3.fs.cat_file("rayflow/by-profile") == b"yes"


def test_wrong_credentials_are_named_as_the_cause_and_never_shown(s3, monkeypatch, fresh_clients):
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", "not-the-secret")
    with pytest.raises(AccessError, match="Check the credentials") as refusal:
        open_city("s3://rayflow/town.tif", SourceSettings())
    assert "not-the-secret" not in str(refusal.value)


def test_a_full_disk_is_named_and_leaves_the_old_file(tmp_path, monkeypatch):
    class Full(io.FileIO):
        def write(self, data):
            super().write(data[:2])
            raise OSError(errno.ENOSPC, "No space left on device")

    file = Location(tmp_path / "file")
    file.write(b"old")
    with monkeypatch.context() as patch, pytest.raises(StoreError, match="the disk is full"):
        patch.setattr("pathlib.Path.open", lambda path, _: Full(path, "w"))
        file.write(b"newer")
    assert [path.read_bytes() for path in tmp_path.iterdir()] == [b"old"]


def test_two_jobs_on_one_folder_cannot_mix_their_parts(tmp_path):
    def claim(seed, overwrite=False):
        return output.claimed(
            Location(tmp_path), "panoramas", {"settings": {"seed": seed}}, {}, overwrite
        )

    with claim(1) as first, claim(1) as twin:
        for job, content in ((first, b"first"), (twin, b"twin")):
            output.part(job / "panoramas", "a").write(content)
        assert (tmp_path / "panoramas/part-a.parquet").read_bytes() == b"first"
        with claim(2, overwrite=True), pytest.raises(Dispossessed, match="taken over"):
            output.part(first / "panoramas", "b").write(b"late")
        with pytest.raises(Dispossessed):
            output.write_manifest(first, {}, {}, 0)
    assert [path.name for path in tmp_path.rglob("*") if path.is_file()] == ["rayflow.json"]
