"""Compact signatures of what a camera sees by bearing, and their correlation with a photo.

A signature holds, for each band of elevation, the share of a few kinds and the ground's colour at
each bearing. It is stored as its first Fourier harmonics, so one product scores every heading.
"""

from dataclasses import dataclass, replace

import cv2
import numpy as np
import torch

from rayflow.classes import BUILDING, GROUND, ROAD, SIDEWALK, SKY, TREE
from rayflow.compiled import compiled
from rayflow.geometry.march import Projection
from rayflow.geometry.scale import CAMERA_HEIGHT_M
from rayflow.geometry.window import Window
from rayflow.localization.colour import ground_rows, rendered_contrasts
from rayflow.localization.likelihood import BANDS, SKY_BANDS, band_shares
from rayflow.localization.relief import KINDS, LAWN, UNMAPPED, Relief, Viewer

ROWS = 48
HARMONICS = 12
HEADINGS = 72
_STEP = 8  # pixels between places on and near ways; twice that near buildings, four times elsewhere
_BATCH = 32
_BLOCK = 4096
_OUTLINE_STEP, _OUTLINE_HARMONICS = 16, 4
# The (band, kind) of each channel. Shares sum to one, so sky and bare ground need none.
_CHANNELS = np.array(
    [(band, kind) for band in range(SKY_BANDS) for kind in (BUILDING, TREE)]
    + [
        (band, kind)
        for band in range(SKY_BANDS, BANDS)
        for kind in (ROAD, SIDEWALK, BUILDING, TREE, LAWN)
    ]
    + [(band, UNMAPPED) for band in range(SKY_BANDS + 1)]
)
_IMPLIED = np.where(_CHANNELS[:, 0] < SKY_BANDS, SKY, GROUND)
_COLOUR_CHANNELS = 3 * (BANDS - SKY_BANDS)
_CONTRAST_SCALE = 0.4  # brings a colour contrast into the range of a share
_HARMONIC_WIDTH = 2 * (len(_CHANNELS) + _COLOUR_CHANNELS)
WIDTH = HARMONICS * _HARMONIC_WIDTH
# The largest that each harmonic of a share can be, which sets its scale as a signed byte.
_LIMITS = np.array([1.0] + [1 / np.pi] * (HARMONICS - 1), np.float32)[:, None]


@dataclass(frozen=True)
class Signatures:
    places: np.ndarray  # (N, 2) rows and columns on the city's grid
    spectra: np.ndarray  # (N, WIDTH) int8
    priors: np.ndarray  # (N,)
    # A large index also has an outline: the broad shape of one view for each few neighbours.
    outline: "Signatures | None" = None
    outlined_by: np.ndarray | None = None  # (N,) rows of the outline

    def __getitem__(self, index: np.ndarray | slice) -> "Signatures":
        return Signatures(self.places[index], self.spectra[index], self.priors[index])

    def outlined(self) -> "Signatures":
        rows, columns = (self.places // _OUTLINE_STEP).astype(np.int64).T
        # The likeliest place to stand speaks for its square.
        order = np.argsort(-self.priors, kind="stable")
        _, first, square = np.unique((rows << 32 | columns & 0xFFFFFFFF)[order], True, True)
        chosen = order[first]
        broad = self.spectra[chosen, : _HARMONIC_WIDTH * _OUTLINE_HARMONICS]
        outline = Signatures(self.places[chosen], broad, self.priors[chosen])
        return replace(self, outline=outline, outlined_by=square[np.argsort(order)])


def _near(mask: np.ndarray, pixels: int) -> np.ndarray:
    return cv2.dilate(mask.view(np.uint8), np.ones((2 * pixels + 1,) * 2)).view(bool)


def signatures_of(relief: Relief, cell: Window) -> Signatures:
    """For the places in `cell` where a photo may have been taken, most densely along ways."""
    lattice = np.s_[_STEP // 2 :: _STEP, _STEP // 2 :: _STEP]
    near = relief.around(cell.grown(32))
    way, built = (
        mask[cell.within(near.window)][lattice]
        for mask in (
            _near(np.isin(near.kinds, (ROAD, SIDEWALK)), 3),
            _near(near.kinds == BUILDING, 24),
        )
    )
    rows, columns = np.indices(way.shape)
    every = np.where(way, 1, np.where(built, 2, 4))
    chosen = (rows % every == 0) & (columns % every == 0)
    places = np.argwhere(chosen) * _STEP + np.array(cell[:2]) + _STEP // 2 + 0.5
    places = places[relief.standable(places)]
    viewer, spectra = Viewer(relief), np.zeros((len(places), WIDTH), np.int8)
    for start in range(0, len(places), _BATCH):
        spectra[start : start + _BATCH] = _spectra(
            viewer.render(places[start : start + _BATCH], 0.0, ROWS, CAMERA_HEIGHT_M)
        )
    return Signatures(places, spectra, relief.priors(places) if len(places) else np.zeros(0))


def _ground_bands() -> np.ndarray:
    return band_shares(ROWS)[SKY_BANDS:, ground_rows(ROWS)]


def _spectra(seen: Projection) -> np.ndarray:
    kinds, shares = seen.classes, torch.from_numpy(band_shares(ROWS))
    by_kind = torch.stack([shares @ (kinds == kind).float() for kind in range(KINDS)], dim=2)
    channels = by_kind[:, _CHANNELS[:, 0], _CHANNELS[:, 1]].numpy()
    colours = (_ground_bands() @ rendered_contrasts(seen)).reshape(len(kinds), _COLOUR_CHANNELS, -1)
    channels = np.hstack([channels, colours * _CONTRAST_SCALE])
    harmonics = np.fft.rfft(channels, norm="forward")[..., :HARMONICS].transpose(0, 2, 1) / _LIMITS
    return np.round(
        np.concatenate([harmonics.real, harmonics.imag], axis=2).clip(-1, 1) * 126
    ).reshape(len(kinds), -1)


def query_of(scores: np.ndarray, colours: np.ndarray) -> np.ndarray:
    """Weights (HARMONICS, 2, channels) that turn a signature into the harmonics of its score.

    `scores` and `colours` are a photo's class and colour scores at `ROWS` rows.
    """
    by_band = np.tensordot(band_shares(ROWS) > 0, scores, 1).transpose(0, 2, 1)
    gains = by_band[_CHANNELS[:, 0], _CHANNELS[:, 1]] - by_band[_CHANNELS[:, 0], _IMPLIED]
    by_colour = ((_ground_bands() > 0) @ colours).reshape(_COLOUR_CHANNELS, -1)
    gains = np.vstack([gains, by_colour / _CONTRAST_SCALE])
    query = np.fft.rfft(gains)[:, :HARMONICS].T * _LIMITS / 126
    query[1:] *= 2  # each harmonic stands for its negative too
    parts = np.hstack([query.real, query.imag]), np.hstack([-query.imag, query.real])
    return np.stack(parts, axis=1).astype(np.float32, order="C")


def scores_by_heading(
    spectra: np.ndarray, query: np.ndarray, headings_rad: np.ndarray
) -> np.ndarray:
    """(headings, places)."""
    harmonics = np.empty((spectra.shape[1] // _HARMONIC_WIDTH, 2, len(spectra)), np.float32)
    _correlate(np.ascontiguousarray(spectra), query, harmonics)
    # A camera turned by an angle sees harmonic h of its surroundings advanced by h times that.
    angles = (headings_rad[:, None] * np.arange(len(harmonics))).astype(np.float32)
    return np.tensordot(np.stack([np.cos(angles), -np.sin(angles)], axis=2), harmonics)


def best_scores(spectra: np.ndarray, query: np.ndarray, headings_rad: np.ndarray) -> np.ndarray:
    """Each place's score at its best heading, in blocks so that memory does not grow."""
    best = np.empty(len(spectra), np.float32)
    for start in range(0, len(spectra), _BLOCK):
        block = slice(start, start + _BLOCK)
        best[block] = scores_by_heading(spectra[block], query, headings_rad).max(axis=0)
    return best


@compiled
def _correlate(spectra: np.ndarray, query: np.ndarray, harmonics: np.ndarray) -> None:
    """Reads the bytes as they are: turning them into floats first would cost more than this."""
    for place in range(len(spectra)):
        for h in range(len(harmonics)):
            real = imaginary = np.float32(0)
            for channel in range(_HARMONIC_WIDTH):
                value = np.float32(spectra[place, np.uint64(h * _HARMONIC_WIDTH + channel)])
                real += value * query[h, 0, channel]
                imaginary += value * query[h, 1, channel]
            harmonics[h, 0, place], harmonics[h, 1, place] = real, imaginary
