"""Street-view panoramas from aerial imagery, on Ray.

Each command is a function of the same name here. They load on first use, so that importing the
package (or only its networks) does not import Ray or rasterio.
"""

import importlib
from typing import TYPE_CHECKING, Any

from rayflow.errors import InputError, RayflowError

if TYPE_CHECKING:
    from rayflow.pipelines.benchmark import benchmark
    from rayflow.pipelines.demo import demo
    from rayflow.pipelines.evaluate import evaluate
    from rayflow.pipelines.export import export
    from rayflow.pipelines.generate import generate
    from rayflow.pipelines.ingest import ingest
    from rayflow.pipelines.localize import localize
    from rayflow.pipelines.locate import locate
    from rayflow.pipelines.pairs import pairs
    from rayflow.pipelines.panorama import panorama
    from rayflow.pipelines.submit import submit
    from rayflow.pipelines.train import train
    from rayflow.pipelines.view import view

__version__ = "0.2.0"
__all__ = [
    "InputError",
    "RayflowError",
    "benchmark",
    "demo",
    "evaluate",
    "export",
    "generate",
    "ingest",
    "localize",
    "locate",
    "pairs",
    "panorama",
    "submit",
    "train",
    "view",
]


def __getattr__(name: str) -> Any:
    if name not in __all__:
        raise AttributeError(f"module 'rayflow' has no attribute {name!r}")
    return getattr(importlib.import_module(f"rayflow.pipelines.{name}"), name)
