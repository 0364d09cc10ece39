"""Random fields that repeat without a seam."""

import numpy as np
from scipy import fft


def noise(
    rng: np.random.Generator,
    shape: tuple[int, ...],
    shortest: float,
    longest: float,
    falloff: float,
) -> np.ndarray:
    """Of unit variance, with wavelengths between the two given in pixels."""
    axes = [*map(fft.fftfreq, shape[:-1]), fft.rfftfreq(shape[-1])]
    grids = np.meshgrid(*axes, indexing="ij", sparse=True)
    frequency = np.sqrt(sum(np.square(grid, dtype=np.float32) for grid in grids))
    band = np.exp(-((frequency * shortest) ** 2)) * -np.expm1(-((frequency * longest) ** 2))
    spectrum = fft.rfftn(rng.standard_normal(shape, np.float32))
    field = fft.irfftn(spectrum * (band / (frequency + 1e-9) ** falloff), shape)
    return np.asarray(field / field.std(), np.float32)
