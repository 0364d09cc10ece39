"""Runs the satellite stage over one window of a city."""

from collections.abc import Callable

import numpy as np
import torch

from rayflow.classes import BUILDING, ROAD, TREE
from rayflow.geometry.window import Window
from rayflow.models.satellite import SatelliteNet
from rayflow.surface.layers import NO_DATA_GREY, Layers, in_decimetres


@torch.inference_mode()
def guess_layers(
    net: SatelliteNet, read: Callable[[Window], Layers], window: Window, margin: int | None = None
) -> Layers:
    """The network's layers for `window`. `read` gives the imagery of any window.

    The network sees its whole reach around the window, aligned to its stride on the city's grid,
    so a pixel's result does not depend on which window it is computed in. A picture with nothing
    around it needs no `margin`.
    """
    seen = window.grown(net.body.reach if margin is None else margin).aligned(net.body.stride)
    imagery = read(seen)
    rgb = np.where(imagery["valid"][..., None], imagery["rgb"], np.uint8(NO_DATA_GREY))
    device = next(net.parameters()).device
    logits, height_m = net(torch.from_numpy(rgb).to(device).permute(2, 0, 1)[None] / 255)
    rows, columns = window.within(seen)
    return as_layers(logits[0, :, rows, columns], height_m[0, rows, columns])


def as_layers(logits: torch.Tensor, height_m: torch.Tensor) -> Layers:
    """From the network's output for one picture."""
    odds = logits.detach().contiguous().softmax(dim=0)
    layers = {
        "guess": odds.max(dim=0).indices.byte(),
        "road_odds": (odds[ROAD] * 255).round().byte(),
        "leafy": odds[TREE] > odds[BUILDING],
    }
    heights = {"guess_dm": in_decimetres(height_m.detach().cpu().numpy())}
    return {name: layer.cpu().numpy() for name, layer in layers.items()} | heights
