"""One panorama, in this process."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch

from rayflow.errors import InputError
from rayflow.io.city import open_city
from rayflow.io.points import Points
from rayflow.models.model import Model
from rayflow.pipelines.planning import check_on_imagery
from rayflow.pipelines.surfaces import Surfaces
from rayflow.settings import PanoramaSettings
from rayflow.store import PathLike
from rayflow.synthesis.panorama import Panorama
from rayflow.synthesis.renderer import Renderer
from rayflow.synthesis.scene import Scene, window_around
from rayflow.timing import Stopwatch

_TILE_SIZE = 64


def panorama(
    source: PathLike | Sequence[PathLike],
    lat: float,
    lon: float,
    heading: float = 0.0,
    **options: Any,
) -> Panorama:
    """The panorama that `generate` would give at one place, without Ray.

    `options` are those of `PanoramaSettings`.
    """
    settings = PanoramaSettings.of(options)
    if not np.isfinite([lat, lon, heading]).all():
        raise InputError("lat, lon and heading must be finite numbers.")
    city, model = open_city(source, settings), Model.read(settings.model)
    point = Points(*(np.array([value]) for value in ("", lat, lon, heading)))
    check_on_imagery(city, point, f"{lat}, {lon}")
    device, watch = torch.device("cuda" if torch.cuda.is_available() else "cpu"), Stopwatch()
    places = city.grid.places(point.lon, point.lat)
    full = settings.full_precision
    surfaces = Surfaces(city, model, device, watch, _TILE_SIZE, full_precision=full)
    heading_rad = np.radians(point.heading_deg) + city.grid.north_rad(places)
    renderer = Renderer(
        model.street(), settings.seed, device, watch, settings.size // 2, full_precision=full
    )
    with torch.backends.cudnn.flags(enabled=True, allow_tf32=not full):
        scene = Scene.of(surfaces.surface(window_around(places)), settings.seed, device)
        return next(renderer.render(scene, places, heading_rad, settings.camera_height))
