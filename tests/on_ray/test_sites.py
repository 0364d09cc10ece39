"""The viewer, the evidence pages and the exports, in a real browser."""

import csv
import hashlib
import http.client
import json
import re
import shutil
from urllib.parse import parse_qs, urlsplit

import cv2
import geopandas
import numpy as np
import pyarrow.parquet as pq
import pytest
from PIL import Image
from playwright.sync_api import expect

import rayflow
from rayflow import InputError
from rayflow.io.sphere import as_sphere
from rayflow.synthesis.panorama import MEASURES
from tests.browser import served
from tests.helpers import decoded, moved, rows_of

HOSTILE = ["<img src=x onerror=alert(1)>", "../../up", "=1+1", "</script>&amp;]]>\x01"]
IDS = ["a", "b", *HOSTILE]  # from west to east along a street, 10 m apart
PHOTO = "<b onclick=alert(1)>&.jpg"


@pytest.fixture(scope="module")
def walk(tmp_path_factory, town):
    folder = tmp_path_factory.mktemp("walk")
    with (folder / "points.csv").open("w", newline="") as file:
        rows = [(name, *moved(10 * n - 25, 36), 70 * n) for n, name in enumerate(IDS)]
        csv.writer(file).writerows(
            [("id", "lat", "lon", "heading"), *rows, ("nowhere", "", "", "")]
        )
    rayflow.generate(town[0], folder / "out", dsm=town[1], at=folder / "points.csv")
    rayflow.export(folder / "out", folder / "site", crop_heading=90, crop_fov=80, route="a;=1+1")
    return folder / "out", folder / "site"


@pytest.fixture(scope="module")
def found(tmp_path_factory, town, walk):
    folder, rows = tmp_path_factory.mktemp("found"), {row["id"]: row for row in rows_of(walk[0])}
    (folder / "photos").mkdir()
    (folder / "photos" / PHOTO).write_bytes(as_sphere(rows["a"]["image"], *moved(36, -50), 0))
    (folder / "photos/broken.jpg").write_bytes(b"no")
    shutil.copy(walk[1] / "crops/heading-90-fov-80/b.jpg", folder / "photos/crop.jpg")
    rayflow.localize(town[0], folder / "photos", folder / "out", dsm=town[1], actors=1)
    rayflow.export(folder / "out", folder / "site")
    return folder / "out", folder / "site"


def link_of(page):
    return {name: values[0] for name, values in parse_qs(urlsplit(page.url).fragment).items()}


def shown(page):
    return decoded(page.screenshot(clip={"x": 100, "y": 100, "width": 500, "height": 400}))[
        ..., :3
    ].astype(int)


@pytest.mark.parametrize("source", ["server", "disk"])
def test_dragging_walking_and_clicking_the_map(page, walk, source):
    with served(walk[0]) as server:
        page.goto(
            (server.url if source == "server" else (walk[1] / "index.html").as_uri())
            + "#id=a&yaw=90"
        )
        name = page.locator("#name")
        expect(name).to_have_text("a")
        expect(page.get_by_text("Synthetic")).to_be_visible()
        page.wait_for_timeout(300)
        before = shown(page)
        assert before.std() > 20

        page.locator(".step:visible").click()
        expect(name).to_have_text("b")
        for identifier in HOSTILE:
            page.keyboard.press("ArrowUp")
            expect(name).to_have_text(identifier)
        page.keyboard.press("s")
        expect(name).to_have_text("=1+1")

        page.mouse.move(500, 200)
        page.mouse.down()
        page.mouse.move(200, 200, steps=4)
        page.mouse.up()
        page.wait_for_url(lambda url: "yaw=90" not in url)
        assert np.abs(shown(page) - before).mean() > 5

        page.get_by_role("button", name="Classes").click()
        expect(page.locator("#legend")).to_contain_text("building")
        page.select_option("#overlay", "height")
        page.select_option("#measure", "sky_view_factor")
        expect(page.locator(".leaflet-tile-loaded[src*=height]").first).to_be_attached()
        cone = page.locator("#cone").bounding_box()
        page.mouse.click(cone["x"] + 40 - 80, cone["y"] + 40)  # 40 m to the west
        expect(name).to_have_text("a")

        link = link_of(page)
        page.reload()
        expect(name).to_have_text("a")
        assert (
            (link_of(page)["id"], link_of(page)["layer"])
            == (link["id"], link["layer"])
            == ("a", "classes")
        )


def test_the_view_faces_the_true_bearing_whatever_the_panoramas_heading(page, walk):
    page.goto((walk[1] / "index.html").as_uri() + "#id=b&yaw=90&fov=80")
    expect(page.locator("#name")).to_have_text("b")
    page.wait_for_timeout(300)
    box = page.locator("#panorama").bounding_box()
    middle = {
        "x": 0,
        "y": (box["height"] - box["width"] * 0.75) / 2,
        "width": box["width"],
        "height": box["width"] * 0.75,
    }
    view, crop = (
        decoded(page.screenshot(clip=middle))[..., :3],
        np.array(Image.open(walk[1] / "crops/heading-90-fov-80/b.jpg")),
    )
    small = [
        cv2.resize(rgb, (32, 24), interpolation=cv2.INTER_AREA)[:16].astype(int)
        for rgb in (view, crop)
    ]
    assert np.abs(small[0] - small[1]).mean() < 4


def test_pictures_load_on_demand(page, walk):
    page.goto((walk[1] / "index.html").as_uri() + "#id=a")
    expect(page.locator("#name")).to_have_text("a")
    assert 1 <= sum("/pictures/" in url for url in page.requests) <= 2


@pytest.mark.parametrize("source", ["server", "disk"])
def test_the_list_sorts_and_opens_the_evidence(page, found, source):
    with served(found[0]) as server:
        page.goto(server.url if source == "server" else (found[1] / "index.html").as_uri())
        names = page.locator("#photos a")
        expect(names).to_have_text([PHOTO, "broken.jpg", "crop.jpg"])
        for _ in range(2):
            page.get_by_role("button", name="Confidence").click()
        expect(names).to_have_text([PHOTO, "crop.jpg", "broken.jpg"])
        for name, phrase in (
            ("broken.jpg", "was not located"),
            ("crop.jpg", "landmarks in the photo"),
        ):
            page.get_by_role("link", name=name).click()
            expect(page.locator("body")).to_contain_text(phrase)
            page.get_by_role("link", name="All photos").click()
        page.get_by_role("link", name=PHOTO).click()
        expect(page.locator("h1")).to_contain_text(PHOTO)
        expect(page.locator("figure")).to_have_count(7)
        expect(page.locator(".skyline")).to_have_count(2)
        text, manifest = (
            page.inner_text("body"),
            json.loads((found[0] / "manifest.json").read_text()),
        )
        assert hashlib.sha256((found[0].parent / "photos" / PHOTO).read_bytes()).hexdigest() in text
        assert manifest["model"]["satellite_sha256"] in text and "GPS tags claim" in text
        assert str(found[0].parents[1]) not in page.content()
        assert len(re.findall(rb"/Type /Page\b", page.pdf())) <= 4


def test_the_server_answers_only_this_machine_and_only_with_its_run(walk):
    def answer(path, host=None):
        connection = http.client.HTTPConnection(*server.server_address)
        connection.request("GET", path, headers={"Host": host} if host else {})
        return connection.getresponse()

    with served(walk[0]) as server:
        assert server.server_address[0] == "127.0.0.1"
        assert answer("/viewer/run.js").getheader("Cross-Origin-Resource-Policy") == "same-origin"
        assert [
            answer("/", host).status
            for host in ("localhost:1", "elsewhere.test", "localhost.test:1")
        ] == [200, 403, 403]
        for path in (
            "/../points.csv", "/manifest.json", "/viewer/../../site.py", "/%2e%2e/points.csv",
            "/viewer/pictures/0/6.js", "/viewer/map/0_0_0_imagery.jpg", "/viewer/map/x",
        ):  # fmt: skip
            assert answer(path).status == 404, path


def test_other_tools_read_the_exports(walk, found):
    points = geopandas.read_file(walk[1] / "viewpoints.geojson").set_index("id")
    assert set(points.index) == {*IDS, "nowhere"} and points.geometry["nowhere"] is None
    assert (points.geometry["b"].y, points.geometry["b"].x) == pytest.approx(moved(-15, 36))
    assert 0.2 < points.sky_view_factor["b"] < 1 and (walk[1] / points.file["../../up"]).is_file()
    assert {*IDS[:-1]} <= set(geopandas.read_file(walk[1] / "viewpoints.kml")["Name"])
    assert PHOTO in set(geopandas.read_file(found[1] / "locations.kml")["Name"])
    assert sorted(path.name for path in walk[1].parent.iterdir()) == ["out", "points.csv", "site"]
    assert cv2.VideoCapture(str(walk[1] / "route.mp4")).get(cv2.CAP_PROP_FRAME_COUNT) == 4 * 8
    with pytest.raises(InputError, match="neither a viewpoint's id"):
        rayflow.export(walk[0], walk[1], route="a;z")


def test_runs_of_release_0_1_still_open(page, tmp_path, walk, found):
    """They had no measures, no map, and no pictures of their evidence."""
    for (out, _), name in ((walk, "panoramas"), (found, "locations")):
        shutil.copytree(out, tmp_path / name, ignore=shutil.ignore_patterns("map"))
        for file in (tmp_path / name / name).iterdir():
            table = pq.read_table(file)
            pq.write_table(table.select(range(table.column_names.index("geometry") + 1)), file)
        rayflow.export(tmp_path / name, tmp_path / f"{name}-site")
    old, new = (
        geopandas.read_file(site / "viewpoints.geojson")
        for site in (tmp_path / "panoramas-site", walk[1])
    )
    assert np.allclose(old[list(MEASURES)], new[list(MEASURES)], atol=2e-4, equal_nan=True)
    page.goto((tmp_path / "locations-site/index.html").as_uri())
    page.get_by_role("link", name=PHOTO).click()
    expect(page.locator("figure")).to_have_count(3)
