"""Runs the satellite stage over one window of a city."""

from collections.abc import Callable

import numpy as np
import torch

from rayflow.classes import BUILDING, ROAD, TREE
from rayflow.geometry.window import Window
from rayflow.models.satellite import NO_DATA_GREY, SatelliteNet
from rayflow.surface.layers import Layers, in_decimetres


@torch.inference_mode()
def guess_layers(net: SatelliteNet, read: Callable[[Window], Layers], window: Window) -> Layers:
    """The network's layers for `window`. `read` gives the imagery of any window.

    The network sees its whole reach around the window, aligned to its stride on the city's grid,
    so a pixel's result does not depend on which window it is computed in.
    """
    seen = window.grown(net.body.reach).aligned(net.body.stride)
    imagery = read(seen)
    rgb = np.where(imagery["valid"][..., None], imagery["rgb"], np.uint8(NO_DATA_GREY))
    device = next(net.parameters()).device
    logits, height_m = net(torch.from_numpy(rgb).to(device).permute(2, 0, 1)[None] / 255)
    rows, columns = window.within(seen)
    odds = logits[0, :, rows, columns].contiguous().softmax(dim=0)
    layers = {
        "guess": odds.max(dim=0).indices.byte(),
        "road_odds": (odds[ROAD] * 255).round().byte(),
        "leafy": odds[TREE] > odds[BUILDING],
    }
    heights = {"guess_dm": in_decimetres(height_m[0, rows, columns].cpu().numpy())}
    return {name: layer.cpu().numpy() for name, layer in layers.items()} | heights
