import numpy as np
import pytest

from rayflow.surface.ground import height_above_ground

Y_M, X_M = np.indices((640, 640), np.float32) * 0.5
LANDS = {
    "flat": np.full_like(X_M, 220),
    "slope": 220 + 0.2 * X_M - 0.1 * Y_M,
    "ridge": 220 - 0.5 * np.hypot(X_M + Y_M - 200, 15) / 2**0.5,
    "knoll": 220 + 25 * np.exp(-((X_M - 230) ** 2 + (Y_M - 240) ** 2) / (2 * 35**2)),
    "hills": 220 + 12 * np.sin(X_M / 70) * np.cos(Y_M / 90),
}


@pytest.mark.parametrize("land", LANDS)
def test_buildings_keep_their_height_and_the_land_has_none(land):
    height_m = np.zeros_like(X_M)
    height_m[100:130, 300:330], height_m[400:480, 200:300], height_m[300:306, 500:560] = 6, 15, 30
    if land == "flat":
        height_m[-60:, -50:] = 20  # cut by the corner of the data
    if land == "ridge":  # here the land falls as far across the hall as the hall is high
        height_m[400:480, 200:300] = 0
    elevation_m = LANDS[land] + height_m
    elevation_m[:40, :40] = np.nan
    elevation_m[50::53, 45::47] -= 15  # stray lidar points
    height_m[50::53, 45::47] = np.maximum(height_m[50::53, 45::47] - 15, 0)
    found_m = height_above_ground(elevation_m)
    assert np.isnan(found_m[:40, :40]).all()
    assert np.nanmax(np.abs(found_m - height_m)) < 1.5
