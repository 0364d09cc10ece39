"""Which floats the networks compute with."""

import torch

from rayflow.models.presets import Preset


def has_bfloat16(device: torch.device) -> bool:
    """In hardware, that is. Emulated, it is slower than float32."""
    if device.type == "cuda":
        return torch.cuda.is_bf16_supported(including_emulation=False)
    return torch.cpu._is_avx512_bf16_supported()


def inference_floats(device: torch.device, full_precision: bool) -> torch.dtype:
    if full_precision:
        return torch.float32
    if device.type == "cuda":
        return torch.float16
    return torch.bfloat16 if has_bfloat16(device) else torch.float32


def street_floats(preset: Preset, device: torch.device, full_precision: bool) -> torch.dtype:
    """On a CPU, the smallest street networks gain nothing from 16 bits."""
    small = device.type == "cpu" and preset.finishes_draft
    return inference_floats(device, full_precision or small)
