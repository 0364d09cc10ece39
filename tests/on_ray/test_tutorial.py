import re
import shlex
import shutil
from pathlib import Path

import pytest
from PIL import Image

import rayflow
from rayflow.cli import app
from tests.helpers import box, moved, rows_of

TUTORIAL = Path(__file__).parents[2] / "docs/tutorial.md"


def write_osm(path, ways):
    nodes, lines = [], []
    for number, (corners, tags) in enumerate(ways, 1):
        ids = {corner: len(nodes) + n for n, corner in enumerate(dict.fromkeys(corners), 1)}
        nodes += [
            '<node id="{}" lat="{}" lon="{}"/>'.format(n, *moved(*at)) for at, n in ids.items()
        ]
        members = [f'<nd ref="{ids[at]}"/>' for at in corners] + [
            f'<tag k="{k}" v="{v}"/>' for k, v in tags.items()
        ]
        lines.append(f'<way id="{number}">{"".join(members)}</way>')
    path.write_text(f'<?xml version="1.0"?><osm version="0.6">{"".join(nodes + lines)}</osm>')


@pytest.mark.slow
def test_the_tutorials_commands_run(tmp_path, town, monkeypatch):
    monkeypatch.chdir(tmp_path)
    shutil.copy(town[0], "town.tif")
    house = box(-28, 43, -15, 55)
    ways = [
        ([(-70, 36), (70, 36)], {"highway": "residential"}),
        ([*house, house[0]], {"building": "yes", "building:levels": 3}),
    ]
    write_osm(tmp_path / "town.osm", ways)
    Path("photos").mkdir()
    Image.fromarray(rayflow.panorama("town.tif", *moved(0, 36)).image).save("photos/a.jpg")

    for block in re.findall(r"```sh\n(.*?)```", TUTORIAL.read_text(), re.DOTALL):
        for line in block.splitlines():
            app(shlex.split(re.sub(r"--steps \d+", "--steps 2", line))[1:], standalone_mode=False)

    assert Path("site/index.html").exists() and Path("report/evidence/1.html").exists()
    assert len(rows_of("adapted")) == len(rows_of("out")) == 7
    assert [row["image"] for row in rows_of("adapted")] != [row["image"] for row in rows_of("out")]
