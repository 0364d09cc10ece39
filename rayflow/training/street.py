"""Training the street stage: first the refiner, then BicycleGAN with the texture encoder."""

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from rayflow.classes import SIDEWALK, SKY
from rayflow.metrics.perceptual import Lpips
from rayflow.models.discriminator import Discriminator
from rayflow.models.street import Conditions, StreetNet, class_shares
from rayflow.training.config import Config
from rayflow.training.losses import alignment_weights, gan_loss, inverse_loss, kl_loss, masked_mean
from rayflow.training.stage import Batch, Stage, coloured, descend, optimizer_for


def conditions_of(batch: Batch) -> Conditions:
    return Conditions(*(batch[name] for name in Conditions._fields if name in batch))


def class_loss(shares: Tensor, batch: Batch, config: Config) -> Tensor:
    """Lu et al.'s weighted L1, at the size of `shares`."""
    step = batch["truth"].shape[1] // shares.shape[2]
    pixels = (..., *(slice(step // 2, None, step),) * 2)
    truth = batch["truth"][pixels]
    weights = alignment_weights(batch["classes"][pixels], truth, config.losses.misaligned)
    error = (shares - class_shares(truth)).abs().sum(dim=1, keepdim=True)
    return config.losses.street_classes * masked_mean(weights * error, truth[:, None] <= SKY)


class RefinerStage(Stage):
    def __init__(self, net: StreetNet, config: Config) -> None:
        super().__init__()
        self.net, self.config = net, config
        self.optimizers = [optimizer_for(net.refiner.parameters(), config, "refiner")]

    def step(self, batch: Batch) -> dict[str, Tensor]:
        loss = class_loss(self.net.refine(conditions_of(batch)), batch, self.config)
        return descend(self.optimizers[0], {"street_classes": loss})

    def picture(self, batch: Batch) -> Tensor:
        shares = F.interpolate(self.net.refine(conditions_of(batch)), batch["truth"].shape[1:])
        maps = batch["classes"], shares.argmax(dim=1), batch["truth"]
        return torch.cat([coloured(classes[0]) for classes in maps], dim=2)


def critics_for(net: StreetNet) -> nn.ModuleList:
    """BicycleGAN has one for encoded latents and one for random ones. A baseline has no latent."""
    widths = net.preset.discriminator_widths
    return nn.ModuleList(Discriminator(widths) for _ in range(1 if net.is_baseline else 2))


class GeneratorStage(Stage):
    name = "generator"

    def __init__(
        self, net: StreetNet, critics: nn.ModuleList, config: Config, lpips: Lpips | None
    ) -> None:
        super().__init__()
        self.net, self.critics, self.config = net, critics, config
        self._lpips = [lpips]  # in a list, so that it stays out of the checkpoints
        self.optimizers = [
            optimizer_for(module.parameters(), config, self.name, adversarial=True)
            for module in (net, critics)
        ]

    def step(self, batch: Batch) -> dict[str, Tensor]:
        with torch.no_grad():
            shares = self.net.refine(conditions_of(batch))
        losses, critic_losses = self.losses(batch, shares)
        return descend(self.optimizers[0], losses) | critic_losses

    def picture(self, batch: Batch) -> Tensor:
        painted = self.net(conditions_of(batch), self.net.latent_of(batch["aerial"]))
        return torch.cat([batch["draft"][0], painted[0], batch["photo"][0]], dim=2)

    def losses(self, batch: Batch, shares: Tensor) -> tuple[dict[str, Tensor], dict[str, Tensor]]:
        """Updates the critics. Returns the generator's weighted terms, and the critics'."""
        net, weights, given = self.net, self.config.losses, conditions_of(batch)
        # Vehicles, people and the camera's rig are hidden on both sides, so none is learned.
        known = (batch["truth"][:, None] <= SKY).float()
        blank = given.draft if net.sees_geometry else torch.full_like(known, 0.5)
        real = blank + (batch["photo"] - blank) * known
        split = len(real) if net.is_baseline else len(real) - max(len(real) // 4, 1)
        encoded, sampled = slice(split), slice(split, None)

        latent, losses = real.new_zeros(len(real), net.preset.latent), {}
        if not net.is_baseline:
            mean, log_variance = (value.float() for value in net.photo_encoder(real))
            noise = torch.randn_like(mean)
            latent = torch.cat([(mean + noise * (log_variance / 2).exp())[encoded], noise[sampled]])
            from_aerial = net.latent_of(batch["aerial"])
            losses["kl"] = kl_loss(mean, log_variance)
            # With no aerial picture there is nothing to tell, so the encoder is held to the prior.
            losses["texture"] = (from_aerial - mean.detach() * batch["paired"]).abs().mean()
        painted = net.paint(given, shares, latent)
        picture = painted[:, :3]
        fake = blank + (picture - blank) * known
        if not net.is_baseline:
            frozen = {name: p.detach() for name, p in net.photo_encoder.named_parameters()}
            recovered, _ = torch.func.functional_call(net.photo_encoder, frozen, fake[sampled])
            losses["latent"] = (recovered - noise[sampled]).abs().mean()
        losses |= self._likeness(batch, picture, fake[encoded], real[encoded])

        # A baseline's critic is shown the generator's input, in as many channels.
        labels = given.draft.repeat(1, 2, 1, 1) if net.is_baseline else class_shares(batch["truth"])
        critic_losses: Batch = {}
        if weights.gan:
            parts = {"encoded": encoded, "sampled": sampled}
            critic_losses, losses["gan"] = self._judged(real, fake, labels, parts)

        losses = {n: getattr(weights, n) * v for n, v in losses.items() if getattr(weights, n)}
        if net.variant == "fork":
            losses["street_classes"] = class_loss(painted[:, 3:].softmax(dim=1), batch, self.config)
        return losses, critic_losses

    def _judged(
        self, real: Tensor, fake: Tensor, labels: Tensor, parts: dict[str, slice]
    ) -> tuple[Batch, Tensor]:
        """Updates each critic on its part of the batch, and then asks it about the fakes."""
        judged, kind = list(zip(self.critics, parts.items(), strict=False)), self.config.gan_loss
        losses = {
            f"critic_{name}": gan_loss(critic(real[part].detach(), labels[part]), True, kind)
            + gan_loss(critic(fake[part].detach(), labels[part]), False, kind)
            for critic, (name, part) in judged
        }
        losses = descend(self.optimizers[1], losses)
        fooling = [gan_loss(c(fake[part], labels[part]), True, kind) for c, (_, part) in judged]
        return losses, torch.stack(fooling).sum()

    def _likeness(self, batch: Batch, picture: Tensor, fake: Tensor, real: Tensor) -> Batch:
        config, count, (lpips,) = self.config, len(fake), self._lpips
        aligned = alignment_weights(batch["classes"], batch["truth"], config.losses.misaligned)
        error = F.avg_pool2d((fake - real) * aligned[:count], config.colour_scale)
        losses = {"image": error.abs().mean()}
        if self.net.sees_geometry:
            change = picture - batch["draft"]
            broad = F.avg_pool2d(change, config.colour_scale)
            broad = F.interpolate(broad, change.shape[2:], mode="bilinear")
            losses["draft_detail"] = (change - broad).abs().mean()
            floor = (batch["classes"] <= SIDEWALK) * batch["paired"][..., None]
            losses["inverse"] = inverse_loss(
                picture, batch["x_m"], batch["y_m"], floor.float(), batch["underfoot"]
            )
        if lpips:
            losses["lpips"] = lpips(fake, lpips.features(real)).mean()
        return losses
