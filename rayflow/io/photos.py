"""Street photos as cameras and phones save them."""

import io
import math
import re
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

import numpy as np
import pillow_heif
from PIL import ExifTags, Image

from rayflow.geometry.lens import Lens

MOST_PIXELS = 150_000_000
MOST_BYTES = 500_000_000
_LONGEST_SIDE = 2048
_SHORTEST_SIDE = 32
_WIDEST_PINHOLE_DEG = 150
_WIDEST_ORDINARY = 2.5  # width over height
_USUAL_FOCAL_MM = 28  # a phone's main camera, as a 35 mm equivalent
_CREDIBLE_FOCAL_MM = (10, 400)
_FRAME_DIAGONAL_MM = math.hypot(36, 24)
_SHAPES = (0.25, 16)  # width over height
_LONGEST_360_FOCAL_MM = 20
# By EXIF orientation. Pillow's own helper also rewrites the tags, and fails on damaged ones.
_UPRIGHT = dict(zip(range(2, 9), (Image.Transpose(n) for n in (0, 3, 1, 5, 4, 6, 2)), strict=True))
_SIDEWAYS = [_UPRIGHT[orientation] for orientation in range(5, 9)]
_FORMATS = ("JPEG", "PNG", "WEBP", "HEIF", "AVIF", "TIFF", "BMP")

pillow_heif.register_heif_opener()


class RefusedPhoto(Exception):
    """The photo gets a row with this `status` and message, and the batch goes on."""

    def __init__(self, status: str, cause: str) -> None:
        super().__init__(cause)
        self.status = status


@dataclass(frozen=True)
class Photo:
    rgb: np.ndarray  # upright, and scaled down if it was large
    size: tuple[int, int]  # the upright original's width and height
    lens: Lens
    lens_source: str


@contextmanager
def opened(data: bytes) -> Iterator[Image.Image]:
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # about size, which is checked here, and odd tags
            with Image.open(io.BytesIO(data), formats=_FORMATS) as image:
                if image.width * image.height > MOST_PIXELS:
                    raise Image.DecompressionBombError
                yield image
    except Image.DecompressionBombError:
        raise RefusedPhoto("too_large", f"It has more than {MOST_PIXELS:,} pixels.") from None
    except Image.UnidentifiedImageError:
        raise RefusedPhoto("unreadable", "It is not a picture in a known format.") from None
    except RefusedPhoto:
        raise
    except Exception as error:  # decoders raise every kind on a damaged file
        raise RefusedPhoto("unreadable", f"It cannot be decoded: {error}") from None


def read_photo(data: bytes, fov_deg: float | None) -> Photo:
    with opened(data) as image:
        size, exif = image.size, image.getexif()
        if min(size) < _SHORTEST_SIDE:
            raise RefusedPhoto("too_small", f"It has only {size[0]} by {size[1]} pixels.")
        focal_mm = _focal_mm(exif, size)
        from_camera = ExifTags.Base.FocalLength in exif.get_ifd(ExifTags.IFD.Exif)
        xmp = image.info.get("xmp") or b""
        # The TIFF reader turns a picture upright by itself.
        turn = (
            None if image.format == "TIFF" else _UPRIGHT.get(exif.get(ExifTags.Base.Orientation, 1))
        )
        if turn in _SIDEWAYS:
            size = size[::-1]
        if not _SHAPES[0] <= size[0] / size[1] <= _SHAPES[1]:
            raise RefusedPhoto("unusual_shape", f"No camera takes {size[0]} by {size[1]} pixels.")
        lens, source = _lens(size[0] / size[1], fov_deg, focal_mm, from_camera, xmp)
        image.draft("RGB", (_LONGEST_SIDE // 2,) * 2)
        upright = image if turn is None else image.transpose(turn)
        if upright.mode.startswith("I"):  # 16-bit grey, which `convert` would clip to white
            upright = Image.fromarray((np.array(upright) >> 8).astype(np.uint8))
        upright = upright.convert("RGB")
        upright.thumbnail((_LONGEST_SIDE,) * 2)
        return Photo(np.array(upright), size, lens, source)


def _number(value: object) -> float:
    try:
        return float(value)  # type: ignore[arg-type]
    except (TypeError, ValueError, ZeroDivisionError):
        return math.nan


def _focal_mm(exif: Image.Exif, size: tuple[int, int]) -> float | None:
    """The focal length as a 35 mm equivalent, if the tags give a credible one."""
    tags, tag = exif.get_ifd(ExifTags.IFD.Exif), ExifTags.Base
    unit_mm = {3: 10, 4: 1}.get(tags.get(tag.FocalPlaneResolutionUnit, 2), 25.4)
    # The sensor's tags describe the picture as it was taken, and it may have been scaled since.
    taken = [
        _number(tags.get(name, side))
        for name, side in zip((tag.ExifImageWidth, tag.ExifImageHeight), size, strict=True)
    ]
    focal_px = (
        _number(tags.get(tag.FocalLength)) * _number(tags.get(tag.FocalPlaneXResolution)) / unit_mm
    )
    candidates = (
        _number(tags.get(tag.FocalLengthIn35mmFilm)),
        focal_px / (math.hypot(*taken) or math.nan) * _FRAME_DIAGONAL_MM,
    )
    return next(
        (mm for mm in candidates if _CREDIBLE_FOCAL_MM[0] <= mm <= _CREDIBLE_FOCAL_MM[1]), None
    )


def _lens(
    aspect: float, fov_deg: float | None, focal_mm: float | None, from_camera: bool, xmp: bytes
) -> tuple[Lens, str]:
    if fov_deg:
        return Lens(fov_deg, aspect, panoramic=fov_deg > _WIDEST_PINHOLE_DEG), "given"
    if lens := _photo_sphere(aspect, xmp):
        return lens, "photo sphere tags"
    # 360° cameras write a focal length too, and phones take ordinary photos as wide as 21:9.
    widest = _WIDEST_ORDINARY if from_camera else 2
    spherical = abs(aspect - 2) < 0.01 and (focal_mm or 0) < _LONGEST_360_FOCAL_MM
    if spherical or (aspect > widest and not focal_mm):
        return Lens(360, aspect, panoramic=True), "shape"
    if aspect > _WIDEST_ORDINARY and focal_mm:  # a phone's sweep, taken upright
        upright_deg = math.degrees(2 * math.atan(18 / focal_mm))
        return Lens(min(aspect * upright_deg, 360), aspect, panoramic=True), "focal length"
    half_width_mm = _FRAME_DIAGONAL_MM / 2 * aspect / math.hypot(aspect, 1)
    fov_deg = math.degrees(2 * math.atan(half_width_mm / (focal_mm or _USUAL_FOCAL_MM)))
    return Lens(fov_deg, aspect, panoramic=False), "focal length" if focal_mm else "assumed"


def _photo_sphere(aspect: float, xmp: bytes) -> Lens | None:
    tags = {
        name.decode(): int(value)
        for name, value in re.findall(rb"GPano:(\w+)Pixels(?:=[\"']|>)\s*(\d{1,9})", xmp)
    }
    names = "FullPanoWidth", "FullPanoHeight", "CroppedAreaImageWidth", "CroppedAreaImageHeight"
    full_width, full_height, width, height = (tags.get(name, 0) for name in names)
    # An editor that crops a picture leaves its tags as they were.
    if (
        not (0 < width <= full_width and 0 < height <= full_height)
        or abs(width / height / aspect - 1) > 0.05
    ):
        return None
    above_px = full_height / 2 - tags.get("CroppedAreaTop", 0) - height / 2
    return Lens(360 * width / full_width, aspect, True, above_px * math.tau / full_width)


def claimed_position(data: bytes) -> tuple[float, float] | None:
    """The latitude and longitude in a photo's GPS tags. They are never evidence for an answer."""
    try:
        with opened(data) as image:
            gps = image.getexif().get_ifd(ExifTags.IFD.GPSInfo)
        lat, lon = (
            sum(_number(part) / 60**n for n, part in enumerate(gps[tag + 1]))
            * signs[gps[tag][:1].upper()]
            for tag, signs in (
                (ExifTags.GPS.GPSLatitudeRef, {"N": 1, "S": -1}),
                (ExifTags.GPS.GPSLongitudeRef, {"E": 1, "W": -1}),
            )
        )
    except (RefusedPhoto, KeyError, TypeError):
        return None
    # Cameras with no fix write zeros.
    return (lat, lon) if abs(lat) <= 90 and abs(lon) <= 180 and (lat or lon) else None


def claimed_heading(data: bytes) -> float | None:
    """Of a panorama's centre, from its photo sphere tags or its GPS tags."""
    with opened(data) as image:
        sphere = re.search(
            rb"GPano:PoseHeadingDegrees(?:=[\"']|>)\s*([-\d.]+)", image.info.get("xmp") or b""
        )
        gps = image.getexif().get_ifd(ExifTags.IFD.GPSInfo)
    heading_deg = _number(sphere[1] if sphere else gps.get(ExifTags.GPS.GPSImgDirection))
    return heading_deg % 360 if math.isfinite(heading_deg) else None
