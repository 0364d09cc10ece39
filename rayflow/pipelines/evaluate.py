"""`rayflow evaluate`."""

import time
from typing import Any

from rayflow.errors import InputError
from rayflow.io import output
from rayflow.io.pairs import TEST, Pairs
from rayflow.models.model import Model
from rayflow.pipelines.deferred import deferred
from rayflow.pipelines.tasks import do_missing, in_batches
from rayflow.report import scores
from rayflow.settings import EvaluateSettings
from rayflow.store import Location, PathLike

_MOST_IN_TASK = 8
_SUMMARIES = {"synthesis": scores.of_synthesis, "localization": scores.of_localization}


def evaluate(task: str, pairs: PathLike, out: PathLike, **options: Any) -> dict[str, Any]:
    """Scores a model at `synthesis` or `localization`, on the test pairs.

    `options` are those of `EvaluateSettings`. Returns what it writes to `scores.json`.
    """
    began = time.time()
    settings = EvaluateSettings.of(options)
    if task not in _SUMMARIES:
        raise InputError(f"{task} cannot be evaluated. Give synthesis or localization.")
    data, model = Pairs.open(Location(pairs)), Model.read(settings.model)
    rows = data.having("aerial", "street", split=TEST)
    held_out = settings.split == "test" and len(rows) > 0
    rows = rows if held_out else data.having("aerial", "street", split=None)
    if not len(rows):
        raise InputError(f"{data.folder} has no panorama with an aerial picture to score.")
    parts = ("satellite", "segmenter", "street")[: 3 if task == "synthesis" else 2]
    model.check(*parts)

    job = {
        "inputs": {"pairs": data.described},
        "settings": {"task": task} | settings.model_dump(include={"split", "lpips"}),
        "model": model.hashes(*parts),
    }
    tasks = in_batches(rows, 8, _MOST_IN_TASK)
    with output.claimed(Location(out), "evaluation", job, {}, settings.overwrite) as folder:
        missing = output.missing_parts(folder / "scores", tasks)
        if not output.manifest_if_done(folder, bool(missing)):
            judge = deferred(f"judge_{task}:{task.title()}Judge", data, model, settings, folder)
            timings = do_missing("Scoring", judge, missing, len(tasks), settings, began)
            tables = output.read_parts(folder / "scores", None, tasks).values()
            summary = _SUMMARIES[task]([row for table in tables for row in table.to_pylist()])
            if not held_out:
                summary.notes.insert(0, "These pairs include the training split.")
            about = {"task": task, "model": model.name, "pairs": len(rows), "held_out": held_out}
            (folder / "scores.json").write_json(about | summary.as_json())
            (folder / "scores.md").write(summary.as_markdown(f"{task}, {len(rows)} pairs").encode())
            (folder / "scores.png").write(summary.picture)
            output.write_manifest(folder, {"pairs": len(rows)}, timings, began)
        return dict((folder / "scores.json").read_json())
