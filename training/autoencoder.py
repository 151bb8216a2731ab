"""Training the small Wan autoencoder on still images, which is 25 times cheaper than on clips.

Its convolutions keep only their newest temporal tap. So a latent frame is the code of the last of
its four images, and decodes to that image four times.
"""

import copy

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from tqdm import trange

from dreamzero_ros.model.vae import Vae
from dreamzero_ros.policy.loading import Checkpoint
from training.episodes import FIRST_SEED, script
from training.optimizer import Optimizer

_BATCH, _LATENT_NOISE = 6, 0.25


class _NewestTap(nn.Conv2d):
    def forward(self, x: Tensor, _cache: None = None) -> Tensor:
        return super().forward(x[:, :, 0].contiguous(memory_format=torch.channels_last))[:, :, None]


class StillAutoencoder(nn.Module):
    """The library's encoder and decoder, with two-dimensional convolutions."""

    def __init__(self, vae: Vae) -> None:
        super().__init__()
        self.encoder = copy.deepcopy(vae.autoencoder.encoder)
        self.decoder = copy.deepcopy(vae.autoencoder.decoder)
        self.channels = vae.autoencoder.config.z_dim
        self.whiten = nn.BatchNorm2d(self.channels, affine=False, momentum=0.02)
        for name, conv in list(self.named_modules()):
            if isinstance(conv, nn.Conv3d):
                side = conv.kernel_size[-1]
                flat = _NewestTap(conv.in_channels, conv.out_channels, side, padding=side // 2)
                if name.endswith("conv2"):  # Each residual block starts as the identity.
                    nn.init.zeros_(flat.weight)
                self.set_submodule(name, flat)

    def encode(self, images: Tensor) -> Tensor:
        with torch.autocast("cpu", torch.bfloat16):
            codes = self.encoder(images[:, :, None])
        return self.whiten(codes[:, : self.channels, 0].float())

    def forward(self, images: Tensor, noise: Tensor) -> Tensor:
        """The loss. Without the weights, the few coloured pixels would count for little."""
        latents = self.encode(images) + _LATENT_NOISE * noise
        with torch.autocast("cpu", torch.bfloat16):
            decoded = self.decoder(latents[:, :, None])[:, :, 0]
        weights = 1 + 3 * (images.amax(1, keepdim=True) > 0.15)
        return (
            weights * F.smooth_l1_loss(decoded.float(), images, reduction="none", beta=0.3)
        ).mean()

    @torch.no_grad()
    def write_into(self, vae: Vae) -> None:
        """Make `vae` compute the same, under Wan's fixed latent statistics."""
        library, eye = vae.autoencoder, torch.eye(self.channels)
        places = library.state_dict()
        for place in places.values():
            place.zero_()
        for name, weight in self.state_dict().items():
            if ".time_conv.weight" in name:
                rows, columns = weight.shape[:2]
                places[name][:, :, -1, 0, 0] = torch.eye(columns).repeat(rows // columns, 1)
            elif name in places and ".time_conv." not in name:
                place = places[name]
                (place[:, :, -1] if place.ndim > weight.ndim else place).copy_(weight)
        mean, std = (values.flatten() for values in vae.mean_and_std(eye))
        gain = std / (self.whiten.running_var + self.whiten.eps).sqrt()
        library.quant_conv.weight[: self.channels, : self.channels, 0, 0, 0] = eye * gain
        library.quant_conv.bias[: self.channels] = mean - gain * self.whiten.running_mean
        library.post_quant_conv.weight[:, :, 0, 0, 0] = eye / std
        library.post_quant_conv.bias.copy_(-mean / std)


def train(still: StillAutoencoder, model: Checkpoint, steps: int) -> None:
    scripts = (script(model, 9 * FIRST_SEED + index, 3)[1] for index in range(steps // 4))
    images = torch.cat([episode.flatten(0, 1)[::2].half() for episode in scripts])
    optimizer, loss_of = Optimizer(still.train(), steps, 4e-3), torch.compile(still)
    for _ in (progress := trange(steps, desc="Autoencoder", mininterval=10)):
        batch = images[torch.randint(len(images), (_BATCH,))].float()
        loss = loss_of(batch, torch.randn(_BATCH, still.channels, *model.latent_size))
        optimizer.step(loss)
        progress.set_postfix(loss=loss.item(), refresh=False)
    still.eval()
