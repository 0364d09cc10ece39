"""The worker that scores generated panoramas, and trivial ones, against photos."""

import cv2
import numpy as np
import torch

from rayflow.classes import NO_DATA, SKY
from rayflow.examples import Example
from rayflow.geometry.lens import SPHERE
from rayflow.geometry.scale import CAMERA_HEIGHT_M
from rayflow.io.output import Claimed
from rayflow.io.pairs import TRAIN, Pairs, example_of
from rayflow.io.pictures import jpeg
from rayflow.localization.segment import class_odds
from rayflow.metrics import synthesis as measure
from rayflow.metrics.perceptual import Lpips, MissingWeights
from rayflow.models.model import Model
from rayflow.pipelines.judge import Judge, Row
from rayflow.report.scores import FROM_IMAGERY, MEAN_PANORAMA, OTHER_STREET, WITH_HEIGHTS
from rayflow.settings import EvaluateSettings
from rayflow.synthesis.panorama import Panorama
from rayflow.synthesis.renderer import Renderer
from rayflow.synthesis.scene import Scene
from rayflow.timing import Stopwatch
from rayflow.training.augment import as_photo
from rayflow.training.scenes import ORIGIN, guesses_for, surface_of
from rayflow.training.street_samples import street_photo

_OTHER_PHOTOS = 32
_PICTURED = 8
_CPU = torch.device("cpu")


class SynthesisJudge(Judge):
    """Writes a row for each pair and method."""

    def __init__(
        self, data: Pairs, model: Model, settings: EvaluateSettings, out: Claimed, device: str
    ) -> None:
        super().__init__(data, model, out)
        self.renderer = Renderer(model.street(), 0, _CPU, Stopwatch())
        self.lpips: dict[str, Lpips] = {}
        self.missing: dict[str, str] = {}
        for backbone in set(settings.lpips) - {"none"}:
            try:
                self.lpips[f"lpips_{backbone}"] = Lpips(backbone)
            except MissingWeights as error:
                self.missing[f"lpips_{backbone}"] = str(error)
        others = data.having("street", split=TRAIN)
        others = others if len(others) else data.having("street", split=None)
        rows = map(data.read, others[:: -(-len(others) // _OTHER_PHOTOS)])
        self.others = {row["id"]: street_photo(example_of(row)) for row in rows}

    def _generated(self, example: Example) -> dict[str, Panorama]:
        guesses, heading_rad = (
            guesses_for(example, self.satellite),
            np.radians([example.heading_deg]),
        )
        has_heights = "height_dm" in example.layers and not self.renderer.net.is_baseline
        views = {}
        for method in (FROM_IMAGERY, WITH_HEIGHTS)[: 1 + has_heights]:
            scene = Scene.of(surface_of(example, guesses, method == WITH_HEIGHTS), 0, _CPU)
            (views[method],) = self.renderer.render(scene, ORIGIN, heading_rad, CAMERA_HEIGHT_M)
        return views

    def _classes(self, picture: np.ndarray) -> np.ndarray:
        odds = class_odds(self.segmenter, picture, SPHERE, poles=True)
        return cv2.resize(odds, picture.shape[1::-1]).argmax(axis=2).astype(np.uint8)

    @torch.inference_mode()
    def scores(self, number: int, row: Row) -> list[Row]:
        example = example_of(row)
        photo, labels, views = (
            street_photo(example),
            example.layers["street_classes"],
            self._generated(example),
        )
        pictures = {method: view.image for method, view in views.items()}
        if others := [rgb for name, rgb in self.others.items() if name != row["id"]]:
            pictures[MEAN_PANORAMA] = np.mean(others, axis=0).round().astype(np.uint8)
            pictures[OTHER_STREET] = others[number % len(others)]
        shown = np.flatnonzero((labels != NO_DATA).any(axis=1))
        band = slice(shown[0], shown[-1] + 1)
        true = self._classes(photo)[band]
        features = {
            name: net.features(as_photo(photo[band])[None]) for name, net in self.lpips.items()
        }
        results = []
        for method, picture in pictures.items():
            classes, pair = self._classes(picture)[band], (picture[band], photo[band])
            mean_iou, accuracy = measure.class_scores(classes, true)
            geometric = method in views and self.renderer.net.sees_geometry
            sky = (views[method].classes[band] if geometric else classes) == SKY
            depth_error_m = np.nan
            if geometric and method == FROM_IMAGERY and WITH_HEIGHTS in views:
                depth_error_m = measure.median_depth_error(
                    *(view.depth_m for view in views.values())
                )
            results.append(
                {
                    "id": row["id"],
                    "method": method,
                    "psnr": measure.psnr(*pair),
                    "ssim": measure.ssim(*pair),
                    "sharpness_difference": measure.sharpness_difference(*pair),
                    **{
                        name: float(net(as_photo(pair[0])[None], features[name]))
                        for name, net in self.lpips.items()
                    },
                    **dict.fromkeys(self.missing, np.nan),
                    "miou": mean_iou,
                    "pixel_accuracy": accuracy,
                    "boundary_f": measure.boundary_f_score(classes, true),
                    "depth_error_m": depth_error_m,
                    "sky_iou": measure.sky_iou(sky, labels[band]),
                    "fine_detail": measure.fine_detail(*pair, labels[band]),
                    "missing": "\n".join(self.missing.values()),
                    "picture": b"",
                }
            )
        if number < _PICTURED:
            results[0]["picture"] = jpeg(np.hstack([photo, *(v.image for v in views.values())]), 92)
        return results
