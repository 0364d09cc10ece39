"""The sizes that everything shares. Free of torch, so that bad input is refused before it loads."""

METRES_PER_PIXEL = 0.5
PANORAMA_ROWS = 256
RANGE_M = 160.0  # how far a camera sees
CAMERA_HEIGHT_M = 2.5
