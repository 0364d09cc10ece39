"""Loss terms."""

import torch
from torch import Tensor
from torch.nn import functional as F

from rayflow.classes import BUILDING, SKY
from rayflow.geometry.inverse import splat
from rayflow.geometry.scale import METRES_PER_PIXEL

INVERSE_RADIUS_M = 5.0


def masked_mean(values: Tensor, mask: Tensor) -> Tensor:
    mask = mask.to(values.dtype).expand_as(values)
    return (values * mask).sum() / mask.sum().clamp(min=1)


def _unpacked(allowed: Tensor, classes: int) -> Tensor:
    """(B, H, W) bit masks to (B, classes, H, W) booleans."""
    numbers = torch.arange(classes, device=allowed.device)[:, None, None]
    return (allowed[:, None] >> numbers & 1).bool()


def partial_label_loss(logits: Tensor, allowed: Tensor, overlap_classes: tuple[int, ...]) -> Tensor:
    """Cross-entropy for labels that say "one of these classes", plus a Dice term for rare ones.

    `allowed` (B, H, W) holds bit masks; 0 means unlabelled.
    """
    may_be = _unpacked(allowed, logits.shape[1])
    probability = logits.softmax(dim=1)
    loss = masked_mean(-((probability * may_be).sum(dim=1) + 1e-6).log(), allowed > 0)
    for number in overlap_classes:
        surely = allowed == 1 << number
        decided = surely | (~may_be[:, number] & (allowed > 0))
        guess = probability[:, number] * decided
        dice = (2 * (guess * surely).sum() + 100) / (guess.sum() + surely.sum() + 100)
        loss = loss + (1 - dice) / len(overlap_classes)
    return loss


def class_l1(logits: Tensor, allowed: Tensor) -> Tensor:
    """The L1 distance from the class shares to the nearest ones that the label allows."""
    probability = logits.softmax(dim=1)
    misplaced = (probability * ~_unpacked(allowed, logits.shape[1])).sum(dim=1)
    return 2 * masked_mean(misplaced, allowed > 0)


def alignment_weights(projected: Tensor, true: Tensor, misaligned: float) -> Tensor:
    """Lu et al.'s W (B, 1, H, W), from class numbers. It is 0 where the photo's class is hidden."""
    swapped = ((projected == SKY) & (true == BUILDING)) | ((projected == BUILDING) & (true == SKY))
    return (torch.where(swapped, misaligned, 1.0) * (true <= SKY))[:, None]


def gan_loss(scores: Tensor, real: bool, kind: str) -> Tensor:
    target = torch.full_like(scores, real)
    return (F.binary_cross_entropy_with_logits if kind == "log" else F.mse_loss)(scores, target)


def kl_loss(mean: Tensor, log_variance: Tensor) -> Tensor:
    return (mean.square() + log_variance.exp() - 1 - log_variance).sum(dim=1).mean() / 2


def inverse_loss(
    picture: Tensor, x_m: Tensor, y_m: Tensor, floor: Tensor, aerial: Tensor
) -> Tensor:
    """The L1 between the ground as `picture` shows it and `aerial`, within 5 m of the camera.

    `aerial` is a small square around the camera, and `x_m` and `y_m` count from its centre.
    """
    size = aerial.shape[-1]
    half_m = size * METRES_PER_PIXEL / 2
    near = floor * (torch.hypot(x_m, y_m) <= INVERSE_RADIUS_M)
    sums = splat(picture, x_m + half_m, y_m + half_m, near, size)
    seen = sums[:, 3:] > 0
    return masked_mean((sums[:, :3] / sums[:, 3:].clamp(min=1e-6) - aerial).abs(), seen)
