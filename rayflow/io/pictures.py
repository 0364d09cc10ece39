"""Pictures in tables' cells. Arrays are RGB."""

import cv2
import numpy as np


def _for_opencv(picture: np.ndarray) -> np.ndarray:
    if picture.ndim == 2:
        return picture
    return cv2.cvtColor(
        picture, cv2.COLOR_RGB2BGR if picture.shape[2] == 3 else cv2.COLOR_RGBA2BGRA
    )


def jpeg(picture: np.ndarray, quality: int = 85) -> bytes:
    return cv2.imencode(".jpg", _for_opencv(picture), [cv2.IMWRITE_JPEG_QUALITY, quality])[
        1
    ].tobytes()


def png(picture: np.ndarray, smallest: bool = False) -> bytes:
    """`smallest` suits flat colours, in which each row is nearly the one above."""
    options = [cv2.IMWRITE_PNG_FILTER, cv2.IMWRITE_PNG_FILTER_UP] if smallest else []
    return cv2.imencode(".png", _for_opencv(picture), options)[1].tobytes()


def decoded(data: bytes) -> np.ndarray:
    picture = np.asarray(cv2.imdecode(np.frombuffer(data, np.uint8), cv2.IMREAD_UNCHANGED))
    return _for_opencv(picture)  # the swap is its own inverse


def fitted(picture: np.ndarray, longest: int) -> np.ndarray:
    """Scaled down, if need be, so that no side is over `longest`."""
    scale = longest / max(picture.shape[:2])
    if scale >= 1:
        return picture
    size = [max(round(side * scale), 1) for side in picture.shape[1::-1]]
    return cv2.resize(picture, size, interpolation=cv2.INTER_AREA)
