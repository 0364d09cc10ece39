"""Runs localization trials through the product's own worker."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path

import numpy as np

from benchmarks.pairs import Pair
from rayflow.geometry.scale import METRES_PER_PIXEL
from rayflow.io.index import IndexFolder
from rayflow.io.output import INDEX_VERSION
from rayflow.io.photos import read_photo
from rayflow.io.queries import Query
from rayflow.localization.answer import Answer, distance_m
from rayflow.localization.signatures import Signatures
from rayflow.localization.view import View
from rayflow.metrics.localization import BOX_M, OFF_CENTRE_M, turn_deg
from rayflow.pipelines.locate import local_locator
from rayflow.pipelines.locator import Locator
from rayflow.pipelines.search_plan import plan_search
from rayflow.settings import LocateSettings
from rayflow.store import Location

_OWN_TILE_M = 130


@dataclass(frozen=True)
class Trial:
    pair: Pair
    answer: Answer
    error_m: float
    error_deg: float
    chance_m: np.ndarray  # the errors of answering each place searched

    @property
    def right(self) -> bool:
        return self.error_m <= 25


@cache
def locator_for(imagery: Path, dsm: Path | None) -> Locator:
    """The index is kept beside the imagery, so a second run in the same folder reuses it."""
    city, _, plan = plan_search(imagery, imagery, LocateSettings.of({"dsm": dsm}))
    index = IndexFolder(
        Location(
            f"{imagery}-index{INDEX_VERSION}-{bool(dsm)}-{plan.model.hash_of('satellite')[:8]}"
        )
    )
    return local_locator(city, plan, index)


@cache
def view_of(pair: Pair) -> View:
    view = locator_for(pair.imagery, pair.dsm).view_of(
        read_photo(pair.photo.read_bytes(), pair.fov_deg)
    )
    # A crop keeps the height of the car that took its panorama.
    return replace(view, camera_height_m=2.5) if pair.fov_deg else view


def true_pose(pair: Pair) -> tuple[np.ndarray, float]:
    grid = locator_for(pair.imagery, pair.dsm).plan.grid
    places = grid.places([pair.lon], [pair.lat])
    return places[0], math.radians(pair.heading_deg) + grid.north_rad(places)[0]


def _trial(pair: Pair, searched: Pair, keep: np.ndarray | slice) -> Trial:
    """Searches for `pair`'s photo among some of the places of `searched`'s city."""
    locator = locator_for(searched.imagery, searched.dsm)
    whole = _index(searched)
    locator.signatures = whole[keep]
    try:
        answer = locator.answer(view_of(pair), Query("", None))
    finally:
        locator.signatures = whole
    place, heading_rad = true_pose(pair)
    place = place if pair.imagery == searched.imagery else place + np.inf
    error_deg = turn_deg(math.degrees(answer.pose.heading_rad), math.degrees(heading_rad))
    return Trial(
        pair,
        answer,
        float(distance_m(answer.pose.place, place)),
        error_deg,
        distance_m(whole.places[keep], place),
    )


def _index(pair: Pair) -> Signatures:
    signatures = locator_for(pair.imagery, pair.dsm).signatures
    assert signatures is not None
    return signatures


def in_boxes(
    pairs: list[Pair], boxes: int, seed: int = 0, wrong_place: bool = False
) -> Iterator[Trial]:
    """Each photo in boxes of 80 m with the camera off centre, or in another pair's box."""
    rng = np.random.default_rng(seed)
    for number, pair in enumerate(pairs):
        for box in range(boxes):
            searched = pairs[(number + (box + 1) * wrong_place) % len(pairs)]
            centre = (
                true_pose(searched)[0] + rng.uniform(-1, 1, 2) * OFF_CENTRE_M / METRES_PER_PIXEL
            )
            away_m = np.abs(_index(searched).places - centre).max(axis=1) * METRES_PER_PIXEL
            trial = _trial(pair, searched, away_m <= BOX_M / 2)
            anywhere = centre + rng.uniform(-0.5, 0.5, (500, 2)) * BOX_M / METRES_PER_PIXEL
            yield replace(trial, chance_m=distance_m(anywhere, true_pose(pair)[0]))


def city_wide(pairs: list[Pair], without_own_tile: bool = False) -> Iterator[Trial]:
    """Each photo against the whole city, or against all of it but where it was taken."""
    for pair in pairs:
        elsewhere = distance_m(_index(pair).places, true_pose(pair)[0]) > _OWN_TILE_M
        yield _trial(pair, pair, elsewhere if without_own_tile else slice(None))


def in_another_city(pairs: list[Pair], city: Pair) -> Iterator[Trial]:
    return (_trial(pair, city, slice(None)) for pair in pairs)
