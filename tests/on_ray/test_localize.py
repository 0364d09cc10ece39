import csv
import shutil

import geopandas
import pytest
from PIL import Image

import rayflow
from rayflow import InputError
from rayflow.classes import BUILDING
from rayflow.io.sphere import as_sphere
from tests.helpers import GEOD, decoded, moved, snapshot

LAT, LON = moved(36, -10)  # where the street does not look like its own mirror image


@pytest.fixture(scope="module")
def photos(tmp_path_factory, town):
    """One panorama of the town: bare, with true GPS tags and with false ones. And a broken file."""
    folder = tmp_path_factory.mktemp("photos")
    Image.fromarray(rayflow.panorama(town[0], LAT, LON, 130, dsm=town[1]).image).save(
        folder / "=bare.jpg", quality=95
    )
    jpeg = (folder / "=bare.jpg").read_bytes()
    (folder / "honest.jpg").write_bytes(as_sphere(jpeg, LAT, LON, 130))
    (folder / "lying.jpg").write_bytes(as_sphere(jpeg, *moved(-36, -50), 0))
    (folder / "broken.jpg").write_bytes(jpeg[:3000])
    return folder


@pytest.fixture(scope="module")
def run(tmp_path_factory, town, photos):
    folder = tmp_path_factory.mktemp("run")
    rayflow.ingest(town[0], folder / "city", dsm=town[1], actors=1)
    manifest = rayflow.localize(folder / "city", photos, folder / "out", actors=2)
    return folder / "city", folder / "out", manifest


def rows_of(out):
    return geopandas.read_parquet(out / "locations").set_index("photo")


def error_m(row, lat=LAT, lon=LON):
    return GEOD.inv(row["lon"], row["lat"], lon, lat)[2]


def test_every_photo_gets_a_row_with_evidence(run):
    _, out, manifest = run
    rows = rows_of(out)
    assert manifest["counts"] == {"photos": 4, "ok": 3, "ambiguous": 0, "unreadable": 1}
    bare = rows.loc["=bare.jpg"]
    assert error_m(bare) < 3 and bare["heading"] == pytest.approx(130, abs=3)
    matched = [landmark for landmark in bare["landmarks"] if landmark["lat"]]
    assert len(matched) >= 3 and len(bare["runners_up"]) >= 1
    for landmark in matched:
        bearing, _, distance_m = GEOD.inv(
            bare["lon"], bare["lat"], landmark["lon"], landmark["lat"]
        )
        assert (bearing % 360, distance_m) == pytest.approx(
            (landmark["map_bearing"], landmark["distance_m"]), abs=0.1
        )
    with (out / "locations.csv").open() as table:
        listed = [(row["photo"], row["status"]) for row in csv.DictReader(table)]
    assert listed == [
        ("'=bare.jpg", "ok"),
        ("broken.jpg", "unreadable"),
        ("honest.jpg", "ok"),
        ("lying.jpg", "ok"),
    ]


def test_tags_are_checked_and_never_believed(run):
    rows = rows_of(run[1]).drop("broken.jpg")
    assert (rows[["lat", "lon", "heading", "confidence"]].nunique() == 1).all()
    honest, lying = rows.loc["honest.jpg"], rows.loc["lying.jpg"]
    assert (honest["claim_verdict"], lying["claim_verdict"]) == ("supported", "contradicted")
    assert (
        lying["claim_distance_m"] == pytest.approx(82, abs=3)
        and lying["claim_score"] < honest["claim_score"]
    )


def test_a_rerun_finishes_what_is_missing_from_the_stored_index(tmp_path, run, photos):
    city, out, manifest = run
    copy, derived = shutil.copytree(out, tmp_path / "out"), snapshot(city / "derived")
    with pytest.raises(InputError, match=r"other inputs or settings \(method\)"):
        rayflow.localize(city, photos, copy, method="graph")
    for path in (copy / "manifest.json", min((copy / "locations").iterdir())):
        path.unlink()
    timings = rayflow.localize(city, photos, copy)["timings"]
    assert (
        manifest["timings"]["cells_indexed"] > 0 == timings["cells_indexed"]
        and timings["photos_answered"] == 1
    )
    assert all(
        snapshot(city / "derived")[path] == state for path, state in derived.items() if path.suffix
    )
    assert (copy / "locations.csv").read_text() == (out / "locations.csv").read_text()


def test_one_photo_in_a_circle_without_a_job(run, photos):
    near = moved(-36, -40)
    row = rayflow.locate(run[0], photos / "honest.jpg", near=near, radius=20)
    assert error_m(row, *near) <= 20.01 and row["status"] == "ambiguous"
    assert row["claim_verdict"] == "undecided" and row["claim_score"] > row["score"]
    with pytest.raises(InputError, match="swapped"):
        rayflow.locate(run[0], photos / "honest.jpg", near=near[::-1], radius=20)


def test_full_precision_takes_nothing_from_an_index_in_16_bits(tmp_path, run, photos):
    city = shutil.copytree(run[0], tmp_path / "city")
    before = {path.name for path in (city / "derived").iterdir()}
    row = rayflow.locate(city, photos / "honest.jpg", full_precision=True)
    added = {path.name for path in (city / "derived").iterdir()} - before
    assert sorted(name.split("-")[0] for name in added) == ["index", "surface"]
    assert error_m(row) < 5


def test_the_graph_method_on_photos_and_on_landmark_lists(run, photos, data):
    row = rayflow.locate(
        run[0], photos / "=bare.jpg", method="graph", without="tree,sidewalk", top=3
    )
    assert row["status"] == "ambiguous" and error_m(row) < 150
    assert {landmark["class"] for landmark in row["landmarks"]} == {"building", "road"}
    aerial, street = (data / "pairs/cvusa" / side / "0000170.txt" for side in ("aerial", "ground"))
    row = rayflow.locate(aerial, street, method="graph", center=(39, -95), gsd=0.23, window=256)
    assert error_m(row, 39, -95) < 120 and len(row["landmarks"]) == len(
        street.read_text().split("\n")
    )
    assert {check["name"]: check["value"] for check in row["checks"]}["window_m"] == pytest.approx(
        256 * 0.23, rel=1e-3
    )


def test_a_hugging_face_folder_serves_as_the_segmenter(tmp_path, run, photos):
    import transformers

    labels = dict(enumerate(["sky", "car", "road", "building, edifice"]))
    config = transformers.SegformerConfig(
        id2label=labels,
        depths=[1] * 4,
        hidden_sizes=[8] * 4,
        num_attention_heads=[1] * 4,
        decoder_hidden_size=8,
    )
    model = transformers.SegformerForSemanticSegmentation(config)
    model.decode_head.classifier.bias.data[3] = 20
    model.save_pretrained(tmp_path)
    (tmp_path / "preprocessor_config.json").write_text(
        '{"image_mean": [0.5, 0.5, 0.5], "image_std": [0.2, 0.2, 0.2]}'
    )
    row = rayflow.locate(run[0], photos / "=bare.jpg", segmenter=tmp_path)
    assert (decoded(row["classes"])[40:190] == BUILDING).all() and row["status"] == "ambiguous"
    (tmp_path / "model.safetensors").rename(tmp_path / "pytorch_model.bin")
    with pytest.raises(InputError, match="cannot be loaded"):
        rayflow.locate(run[0], photos / "=bare.jpg", segmenter=tmp_path)
