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
    from rayflow.pipelines.export import export
    from rayflow.pipelines.generate import generate
    from rayflow.pipelines.ingest import ingest
    from rayflow.pipelines.localize import localize
    from rayflow.pipelines.locate import locate
    from rayflow.pipelines.panorama import panorama

__version__ = "0.1.0"
__all__ = [
    "InputError",
    "RayflowError",
    "benchmark",
    "demo",
    "export",
    "generate",
    "ingest",
    "localize",
    "locate",
    "panorama",
]


def __getattr__(name: str) -> Any:
    if name not in __all__:
        raise AttributeError(f"module 'rayflow' has no attribute {name!r}")
    return getattr(importlib.import_module(f"rayflow.pipelines.{name}"), name)
