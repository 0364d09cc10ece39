"""The U-Net behind the street stage in both presets, and behind the paper's satellite stage."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from rayflow.models.presets import Upsampling


def _wrapped(x: Tensor) -> Tensor:
    # Joined in the order that the data lies in memory, which is many times as fast on a CPU.
    x = x.permute(0, 2, 3, 1).contiguous()
    return torch.cat([x[:, :, -1:], x, x[:, :, :1]], dim=2).permute(0, 3, 1, 2)


class _Conv(nn.Conv2d):
    """Pads by one pixel; with `wrap`, the left and right edges are neighbours."""

    def __init__(self, inputs: int, outputs: int, kernel: int, stride: int, wrap: bool) -> None:
        super().__init__(inputs, outputs, kernel, stride, padding=(1, 0 if wrap else 1))
        self.wrap = wrap

    def forward(self, x: Tensor) -> Tensor:
        x = _wrapped(x) if self.wrap else x
        return super().forward(x.contiguous(memory_format=torch.channels_last))


class _TransposedUp(nn.ConvTranspose2d):
    """pix2pix's decoder level: doubles the size, then appends the skip connection."""

    def __init__(self, inputs: int, outputs: int, wrap: bool) -> None:
        super().__init__(inputs, outputs, 4, 2, padding=(1, 3 if wrap else 1))
        self.wrap = wrap

    def grow(self, x: Tensor) -> Tensor:
        return self(_wrapped(x) if self.wrap else x)

    def join(self, x: Tensor, skip: Tensor) -> Tensor:
        return torch.cat([F.leaky_relu_(self.grow(x), 0.2), skip], dim=1)


class _ResizeUp(nn.Module):
    """A cheaper decoder level that cannot draw a checkerboard."""

    def __init__(self, inputs: int, outputs: int, wrap: bool) -> None:
        super().__init__()
        self.reduce = nn.Conv2d(inputs, outputs, 1)
        self.merge = _Conv(outputs, outputs, 3, 1, wrap)

    def join(self, x: Tensor, skip: Tensor) -> Tensor:
        x = F.interpolate(self.reduce(x), scale_factor=2).add_(skip)
        return F.leaky_relu_(self.merge(x), 0.2)


class _ShuffleHead(_Conv):
    def __init__(self, inputs: int, outputs: int, wrap: bool) -> None:
        super().__init__(inputs, 4 * outputs, 3, 1, wrap)

    def grow(self, x: Tensor) -> Tensor:
        # The same as `pixel_shuffle`, which takes over twice as long on a CPU.
        quarters = self(x).unflatten(1, (-1, 2, 2)).permute(0, 1, 4, 2, 5, 3)
        return quarters.flatten(4).flatten(2, 3)


class UNet(nn.Module):
    """Each level halves the size. There is no normalization, so no pixel depends on its batch.

    `outputs` lists the channels of each branch; branches split for the last `branch_levels`
    levels. A latent vector joins every encoder level, and `side` channels join the second.
    """

    def __init__(
        self,
        inputs: int,
        outputs: Sequence[int],
        widths: Sequence[int],
        upsampling: Upsampling,
        *,
        wrap: bool,
        latent: int = 0,
        side: int = 0,
        branch_levels: int = 1,
    ) -> None:
        super().__init__()
        self.stride = 2 ** len(widths)
        self.reach = 3 * self.stride
        self.down = nn.ModuleList(
            _Conv(before, width, 4, 2, wrap)
            for before, width in zip((inputs, *widths), widths, strict=False)
        )
        # Appending a constant vector to a convolution's input only shifts its bias.
        self.styles = nn.ModuleList(nn.Linear(latent, w, bias=False) for w in widths if latent)
        self.side = nn.Conv2d(side, widths[1], 1, bias=False) if side else None
        transposed = upsampling == "transposed"
        level, head = (_TransposedUp, _TransposedUp) if transposed else (_ResizeUp, _ShuffleHead)
        decoded = [w * (2 if transposed else 1) for w in widths[:-1]] + [widths[-1]]

        def levels(start: int, stop: int) -> nn.ModuleList:
            return nn.ModuleList(
                level(decoded[n + 1], widths[n], wrap) for n in reversed(range(start, stop))
            )

        self.up = levels(branch_levels - 1, len(widths) - 1)
        self.branches = nn.ModuleList(levels(0, branch_levels - 1) for _ in outputs)
        self.heads = nn.ModuleList(head(decoded[0], channels, wrap) for channels in outputs)
        self._initialize()

    def _initialize(self) -> None:
        for module in self.modules():
            if isinstance(module, nn.Conv2d | nn.ConvTranspose2d | nn.Linear):
                nn.init.kaiming_normal_(module.weight, a=0.7)
        with torch.no_grad():
            for parameter in (*self.heads.parameters(), *self.styles.parameters()):
                parameter.mul_(0.1)

    def forward(
        self, x: Tensor, latent: Tensor | None = None, side: Tensor | None = None
    ) -> Tensor:
        """(B, inputs, H, W), (B, latent) and (B, side, H / 4, W / 4) to (B, sum(outputs), H, W)."""
        x, skips = x.to(next(self.parameters()).dtype), []
        for level, down in enumerate(self.down):
            x = down(x)
            if latent is not None:
                x = x.add_(self.styles[level](latent)[:, :, None, None])
            if self.side and level == 1:
                x = x.add_(self.side(side))
            x = F.leaky_relu_(x, 0.2)
            skips.append(x)
        skips.pop()
        for up in self.up:
            x = up.join(x, skips.pop())  # type: ignore[operator]
        results = []
        for branch, head in zip(self.branches, self.heads, strict=True):
            y = x
            for up, skip in zip(branch.children(), reversed(skips), strict=True):
                y = up.join(y, skip)  # type: ignore[operator]
            results.append(head.grow(y))  # type: ignore[operator]
        return torch.cat(results, dim=1) if len(results) > 1 else results[0]
