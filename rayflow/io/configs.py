"""Training configs and job files: YAML, JSON or TOML."""

import json
import tomllib
from dataclasses import asdict
from typing import Any

import yaml
from pydantic import TypeAdapter, ValidationError

from rayflow.errors import InputError
from rayflow.io.tables import read_text
from rayflow.store import Location
from rayflow.training.config import CONFIGS, STAGES, Config


class _Loader(yaml.SafeLoader):
    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> Any:
        # PyYAML would keep the last of two, without a word.
        keys = [key.value for key, _ in node.value]
        if repeated := [key for key in keys if keys.count(key) > 1]:
            raise yaml.YAMLError(f"{repeated[0]} is given twice")
        return super().construct_mapping(node, deep)


def read_mapping(location: Location) -> dict[str, Any]:
    if location.required().is_folder():
        raise InputError(f"{location} is a folder, not a config.")
    text = read_text(location)
    try:
        if location.suffix == ".json":
            values = json.loads(text)
        else:
            values = tomllib.loads(text) if location.suffix == ".toml" else yaml.load(text, _Loader)
    except (yaml.YAMLError, ValueError) as error:
        raise InputError(f"{location} cannot be read: {' '.join(str(error).split())}") from None
    if not isinstance(values, dict | None):
        raise InputError(f"{location} must hold keys and values, such as `seed: 1`.")
    return values or {}


def read_config(name: str) -> Config:
    """A named config, or a file that changes some of the values of its `base`."""
    if name in CONFIGS:
        return CONFIGS[name]
    location, known = Location(name), ", ".join(CONFIGS)
    if not location.exists():
        raise InputError(f"--config {location} is neither a file nor one of {known}.")
    changes = read_mapping(location)
    if (base := str(changes.pop("base", "default"))) not in CONFIGS:
        raise InputError(f"{location}: base must be one of {known}.")
    values = asdict(CONFIGS[base])
    for key, change in changes.items():
        if isinstance(change, dict) and isinstance(values.get(key), dict):
            # A number of steps replaces a number of epochs.
            lengths = {"epochs": None} if key in STAGES and "steps" in change else {}
            change = values[key] | lengths | change
        values[key] = change
    try:
        return TypeAdapter(Config).validate_python(values)
    except ValidationError as error:
        first = error.errors()[0]
        cause = first["msg"].removeprefix("Value error, ").replace("Input", "it")
        if first["type"] in ("unexpected_keyword_argument", "extra_forbidden", "invalid_key"):
            cause = "there is no such key"
        where = ".".join(map(str, first["loc"]))
        raise InputError(f"{location}: {where + ': ' if where else ''}{cause}.") from None
