"""How close a generated panorama is to a photo. Pictures are (H, W, 3) bytes, classes (H, W)."""

import math

import cv2
import numpy as np
from skimage.metrics import peak_signal_noise_ratio, structural_similarity

from rayflow.classes import PANORAMA_CLASSES, SKY

_BOUNDARY_TOLERANCE = 0.0075  # of the picture's diagonal, as Csurka et al. set it


def psnr(picture: np.ndarray, photo: np.ndarray) -> float:
    return float(peak_signal_noise_ratio(photo, picture))


def ssim(picture: np.ndarray, photo: np.ndarray) -> float:
    """With Wang et al.'s Gaussian window."""
    options = {"gaussian_weights": True, "use_sample_covariance": False}
    return float(structural_similarity(photo, picture, channel_axis=2, **options))


def sharpness_difference(picture: np.ndarray, photo: np.ndarray) -> float:
    """Mathieu et al.'s measure, in decibels: higher means more alike."""
    ours, theirs = (
        np.abs(np.diff(rgb, axis=0))[:, 1:] + np.abs(np.diff(rgb, axis=1))[1:]
        for rgb in (picture.astype(float), photo.astype(float))
    )
    return 10 * math.log10(255**2 / max(np.abs(ours - theirs).mean(), 1e-9))


def fine_detail(picture: np.ndarray, photo: np.ndarray, classes: np.ndarray) -> float:
    """The mean horizontal gradient outside the photo's sky, as a share of the photo's."""
    ours, theirs = (
        np.abs(np.diff(rgb.mean(axis=2), axis=1))[classes[:, 1:] != SKY].sum()
        for rgb in (picture, photo)
    )
    return float(ours / theirs) if theirs else math.nan


def _confusion(classes: np.ndarray, true: np.ndarray) -> np.ndarray:
    """Rows are true classes. The last column counts answers that are no panorama class."""
    known, size = true < PANORAMA_CLASSES, PANORAMA_CLASSES + 1
    pairs = true[known].astype(int) * size + np.minimum(classes[known], PANORAMA_CLASSES)
    return np.bincount(pairs, minlength=PANORAMA_CLASSES * size).reshape(-1, size)


def class_scores(classes: np.ndarray, true: np.ndarray) -> tuple[float, float]:
    """The mean IoU over the classes that either side shows, and the pixel accuracy."""
    counts = _confusion(classes, true)
    if not counts.any():
        return math.nan, math.nan
    right = counts.diagonal()
    union = counts.sum(axis=1) + counts.sum(axis=0)[:-1] - right
    return float(np.mean(right[union > 0] / union[union > 0])), float(right.sum() / counts.sum())


def boundary_f_score(classes: np.ndarray, true: np.ndarray) -> float:
    """The mean over classes of how well their outlines agree, within a small distance."""
    tolerance, known = _BOUNDARY_TOLERANCE * math.hypot(*true.shape), true < PANORAMA_CLASSES
    clear = cv2.erode(known.view(np.uint8), np.ones((3, 3))).view(bool)
    scores = []
    for number in range(PANORAMA_CLASSES):
        masks = (classes == number, true == number)
        edges = [
            mask & (cv2.erode(mask.view(np.uint8), np.ones((3, 3))) == 0) & clear for mask in masks
        ]
        if not all(edge.any() for edge in edges):
            scores += [0.0] * any(edge.any() for edge in edges)
            continue
        precision, recall = (
            np.mean(
                cv2.distanceTransform((~other).view(np.uint8), cv2.DIST_L2, 0)[edge] <= tolerance
            )
            for edge, other in (edges, edges[::-1])
        )
        scores.append(float(2 * precision * recall / max(precision + recall, 1e-9)))
    return float(np.mean(scores)) if scores else math.nan


def sky_iou(sky: np.ndarray, true: np.ndarray) -> float:
    """Of a mask and the sky in `true`, where that shows the scene."""
    either = ((sky & (true <= SKY)) | (true == SKY)).sum()
    return float((sky & (true == SKY)).sum() / either) if either else math.nan


def sky_overlap(sky: np.ndarray, true: np.ndarray) -> float:
    """Lu et al.'s filter: the smaller of the shares of each side's sky that the other has too."""
    larger = max((sky & (true <= SKY)).sum(), (true == SKY).sum())
    return float((sky & (true == SKY)).sum() / larger) if larger else 1.0


def median_depth_error(depth_m: np.ndarray, true_m: np.ndarray) -> float:
    """Above the horizon, where neither is sky. The level ground below would always be right."""
    upper = slice(len(true_m) // 2)
    both = (depth_m[upper] > 0) & (true_m[upper] > 0)
    return float(np.median(np.abs(depth_m - true_m)[upper][both])) if both.any() else math.nan
