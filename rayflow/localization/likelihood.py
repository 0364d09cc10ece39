"""How well a photo's classes fit a rendered view.

A table gives, for each band of elevation, the log of how much likelier a photo is to show a class
where the map renders a kind than it is in general. A view's score is the sum over its pixels. That
is linear in the rendering, so it is a correlation over headings, and it splits into parts.
"""

from functools import cache

import numpy as np

from rayflow.classes import BUILDING, GROUND, PANORAMA_CLASSES, ROAD, SIDEWALK, SKY, TREE
from rayflow.geometry.camera import elevations_rad
from rayflow.localization.relief import KINDS, LAWN, UNMAPPED

BAND_EDGES_DEG = (60, 26.25, 15, 7.5, 0, -7.5, -15, -30)
BANDS = len(BAND_EDGES_DEG) - 1
SKY_BANDS = 4
# Near the horizon, a photo shows much that is too far or too low to be on the map.
_BAND_WEIGHTS = np.array([3.0, 2.0, 1.5, 1.0, 1.2, 1.4, 1.2])
_PRIOR_PIXELS = 400


@cache
def band_shares(rows: int) -> np.ndarray:
    """(BANDS, rows): each row's share of its band."""
    elevation_deg = np.degrees(elevations_rad(rows).numpy())
    edges = np.array(BAND_EDGES_DEG)[:, None]
    member = (elevation_deg <= edges[:-1]) & (elevation_deg > edges[1:])
    return (member / member.sum(axis=1, keepdims=True)).astype(np.float32)


def pixel_scores(table: np.ndarray, panorama: np.ndarray) -> np.ndarray:
    """(rows, columns, KINDS): what each pixel adds to the score if that kind is rendered there.

    `table` is (BANDS, PANORAMA_CLASSES, KINDS), and `panorama` holds the photo's class shares.
    """
    rows, columns, _ = panorama.shape
    by_row = np.einsum("b,br,bck->rck", _BAND_WEIGHTS, band_shares(rows), table)
    return (panorama @ by_row / columns).astype(np.float32)


def fitted_table(pairs: list[tuple[np.ndarray, np.ndarray]]) -> np.ndarray:
    """The table from pairs of a photo's class shares and the kinds rendered from its true pose."""
    counts = np.zeros((BANDS, PANORAMA_CLASSES, KINDS))
    for panorama, kinds in pairs:
        member = band_shares(len(kinds)) > 0
        counts += np.einsum(
            "br,rwc,rwk->bck", member, panorama, np.eye(KINDS)[kinds], optimize=True
        )
    # What the pairs seldom show, such as tall buildings, falls back on "a kind looks like itself".
    alike = np.full((PANORAMA_CLASSES, KINDS), 0.04)
    for photo_class, kind in (
        *((n, n) for n in (GROUND, ROAD, SIDEWALK, BUILDING, TREE, SKY)),
        (GROUND, LAWN),
    ):
        alike[photo_class, kind] = 0.8
    counts += _PRIOR_PIXELS * alike
    given_kind = counts / counts.sum(axis=1, keepdims=True)
    overall = counts.sum(axis=2, keepdims=True) / counts.sum(axis=(1, 2), keepdims=True)
    # The floor stops a class that is rare in the pairs from dominating where it is common.
    table = np.log((given_kind + 0.1) / (overall + 0.1))
    # Where there is no imagery, the photo neither fits nor misfits.
    for bands, possible in (
        (slice(SKY_BANDS), [SKY, BUILDING, TREE]),
        (slice(SKY_BANDS, None), [GROUND, ROAD, LAWN]),
    ):
        known = table[bands][..., possible]
        table[bands, :, UNMAPPED] = (known.min(axis=2) + known.max(axis=2)) / 2
    return table
