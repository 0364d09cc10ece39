"""How close an answer is to the true pose."""

import numpy as np

# A trial searches a square box, whose centre is up to this far from the camera each way.
BOX_M, OFF_CENTRE_M = 80, 35

RECALL_M = (1, 3, 5, 10, 25)


def turn_deg(heading_deg: float, true_deg: float) -> float:
    return abs((heading_deg - true_deg + 180) % 360 - 180)


def square_iou(offsets: np.ndarray, side: float) -> np.ndarray:
    """Of two equal squares whose centres are `offsets` (N, 2) apart."""
    shared = np.prod(np.maximum(side - np.abs(offsets), 0), axis=1)
    return np.asarray(shared / (2 * side**2 - shared))


def pose_scores(errors_m: np.ndarray, errors_deg: np.ndarray) -> dict[str, float]:
    return {
        "median_m": float(np.median(errors_m)),
        "mean_m": float(np.mean(errors_m)),
        "median_deg": float(np.median(errors_deg)),
        **{f"within_{metres}_m": float(np.mean(errors_m <= metres)) for metres in RECALL_M},
    }
