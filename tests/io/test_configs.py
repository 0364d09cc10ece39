from pathlib import Path

import pytest

from rayflow.cli import job_arguments
from rayflow.errors import InputError
from rayflow.io.configs import read_config, read_mapping
from rayflow.settings import JOBS
from rayflow.store import Location
from rayflow.training.config import CONFIGS

EXAMPLES = Path(__file__).parents[2] / "jobs/configs"


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("a.yaml", "base: paper\ngenerator:\n  steps: 5\n  learning_rate: 2e-3\n"),
        ("a.yml", "\ufeffbase: paper\r\ngenerator:\r\n  steps: '5'\r\n  learning_rate: 0.002\r\n"),
        (
            "a.json",
            '\ufeff{\r\n\t"base": "paper", "generator": {"steps": 5, "learning_rate": 2e-3}}',
        ),
        ("a.toml", '\ufeffbase = "paper"\r\n[generator]\r\nsteps = 5\r\nlearning_rate = 2e-3'),
    ],
)
def test_a_file_changes_its_base_however_it_was_saved(tmp_path, name, text):
    (tmp_path / name).write_bytes(text.encode())
    config = read_config(str(tmp_path / name))
    assert (config.generator.steps_for(999, 1), config.generator.learning_rate) == (5, 0.002)
    assert (config.generator.crop, config.losses) == ((256, 256), CONFIGS["paper"].losses)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("sed: 1", "sed: there is no such key"),
        ("losses: {lpisp: 1}", "losses.lpisp: there is no such key"),
        ("seed: 1\nseed: 2", "seed is given twice"),
        ("refiner:\n  learning_rate: 0,001", "refiner.learning_rate: it should be a valid number"),
        ("refiner: {learning_rate: .nan}", "finite"),
        ("refiner: {steps: -1}", "must not be negative"),
        ("generator: {crop: [9999, 64]}", "crop must be"),
        ("base: papr", "base must be one of"),
        ("- 1", "must hold keys and values"),
        ("start: !!python/object/apply:os.getcwd []", "cannot be read"),
    ],
)
def test_a_bad_config_is_refused(tmp_path, text, cause):
    (tmp_path / "a.yaml").write_text(text)
    with pytest.raises(InputError, match=cause):
        read_config(str(tmp_path / "a.yaml"))


def test_the_example_jobs_are_valid():
    for file in EXAMPLES.glob("*.yaml"):
        options = read_mapping(Location(file))
        assert job_arguments([str(file)])[0] == options.pop("arguments")[0]
        JOBS[file.stem].of(options)
    assert read_config(str(EXAMPLES / "training/larger.yaml")).preset == "compact"
