import os
from pathlib import Path

import pytest
from hypothesis import settings

from rayflow.synthetic import Town

# No S3 client may ask a cloud's metadata server for credentials.
os.environ["AWS_EC2_METADATA_DISABLED"] = "true"
os.environ.pop("RAY_ADDRESS", None)

settings.register_profile("quick", max_examples=30, derandomize=True, deadline=None, database=None)
settings.load_profile("quick")


def lacking(reason):
    """Skips a test on a developer's machine; CI must have everything."""
    (pytest.fail if os.environ.get("CI") else pytest.skip)(reason)


@pytest.fixture(scope="session")
def data():
    folder = Path(os.environ.get("RAYFLOW_DATA", Path(__file__).parents[2] / "shared" / "data"))
    if not folder.is_dir():
        lacking(f"the real data is not in {folder}; RAYFLOW_DATA names another place")
    return folder


@pytest.fixture(scope="session")
def town(tmp_path_factory):
    """The imagery and heights of a synthetic town of 144 m, centred on `Town.lat`, `Town.lon`."""
    folder = tmp_path_factory.mktemp("town")
    Town(blocks=2).write(folder / "imagery.tif", folder / "heights.tif")
    return folder / "imagery.tif", folder / "heights.tif"
