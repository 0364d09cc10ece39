import os
import shutil
from pathlib import Path

import pytest
from hypothesis import settings

from infra.local_s3 import LocalS3
from rayflow.metrics.perceptual import vgg_weights
from rayflow.synthetic import Town

# No S3 client may ask a cloud's metadata server for credentials.
os.environ["AWS_EC2_METADATA_DISABLED"] = "true"
os.environ["HF_HUB_OFFLINE"] = "1"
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


@pytest.fixture(scope="session")
def s3_server(tmp_path_factory):
    """A real S3 server on loopback. Ray's workers inherit its address, so it starts before Ray."""
    if not shutil.which("weed"):
        yield None
        return
    server = LocalS3(tmp_path_factory.mktemp("s3"))
    server.start()
    with pytest.MonkeyPatch.context() as patch:
        for name, value in server.variables.items():
            patch.setenv(name, value)
        yield server
    server.stop()


@pytest.fixture
def s3(s3_server):
    return s3_server or lacking("SeaweedFS (`weed`, from conda-forge) is not installed")


@pytest.fixture(scope="session")
def vgg():
    """VGG's weights, if they have been downloaded. No test reaches the network."""
    try:
        return vgg_weights()
    except OSError:
        lacking("timm/vgg16.tv_in1k is not in the Hugging Face cache")
