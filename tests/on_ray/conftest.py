import pytest

from rayflow.pipelines.cluster import ray_session
from tests.browser import browser, page  # noqa: F401


@pytest.fixture(scope="package", autouse=True)
def _ray(s3_server):
    """The tests in this folder share one private Ray."""
    with ray_session(None):
        yield
