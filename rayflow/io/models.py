"""Finds the model that `--model` names."""

from rayflow.errors import InputError
from rayflow.io.store import Location
from rayflow.models.model import DEFAULT_FOLDER, FILES, Model


def read_model(name: str) -> Model:
    shipped = name in ("default", "compact")
    folder = Location(DEFAULT_FOLDER if shipped else name)
    if not folder.is_folder():
        if name == "paper":
            raise InputError(
                "--model paper: that preset ships without weights. Train it, "
                "and give the run's folder."
            )
        raise InputError(f"--model {folder}: there is no such model folder.")
    files = {file: (folder / file).read() for file in FILES if (folder / file).exists()}
    return Model("default" if shipped else str(folder), files)
