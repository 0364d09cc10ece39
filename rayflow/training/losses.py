"""Loss terms."""

import torch
from torch import Tensor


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
