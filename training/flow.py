"""Joint flow matching of video and actions, with the passes that inference makes."""

from collections.abc import Sequence
from itertools import chain, repeat

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch.nn.attention import SDPBackend, sdpa_kernel
from tqdm import trange

from dreamzero_ros.model.cache import BranchCache, KeysValues, KVCache
from dreamzero_ros.policy.loading import Checkpoint
from dreamzero_ros.policy.sampler import SHIFT, VideoAndActions, to_timesteps
from dreamzero_ros.policy.window import Conditioning
from dreamzero_ros.runtime.runners import LocalRunner, PassInput
from dreamzero_ros.sim.scene import COLOURS
from training import language
from training.episodes import Episodes
from training.optimizer import Optimizer

_CHUNKS_PER_STEP = 24
_NEGATIVE_SHARE = 0.1
_TEXT_ROWS = 32


class _GrowingCache(KVCache):
    """Concatenates, because gradients cannot pass through memory that is written again."""

    def __init__(self) -> None:
        self._parts: list[tuple[int, Tensor, Tensor]] = []

    def write(self, start: int, keys: Tensor, values: Tensor, prefill: bool) -> KeysValues:
        self._parts = [*(part for part in self._parts if part[0] < start), (start, keys, values)]
        _, all_keys, all_values = zip(*self._parts, strict=True)
        return KeysValues(torch.cat(all_keys, dim=1), torch.cat(all_values, dim=1))


class FlowMatching:
    def __init__(self, model: Checkpoint, grey: Tensor) -> None:
        """`grey` is the latent of a grey image, which pads the conditioning."""
        self._model = model
        self._grey = grey
        self._transformer = transformer = model.networks.transformer
        self._generator = np.random.default_rng(0)
        # An untrained CLIP has nothing to tell, so what it would add is fixed at zero.
        for block in transformer.layers:
            for parameter in block.cross_attn.v_img.parameters():
                nn.init.zeros_(parameter)
        for name, parameter in transformer.named_parameters():
            parameter.requires_grad_("img" not in name)
        for layer in (transformer.head.head, transformer.time_projection[1]):
            nn.init.zeros_(layer.weight)
        nn.init.zeros_(transformer.action_decoder.layer2.W)
        for block in transformer.layers:  # Open the gates, so that every layer learns at once.
            block.modulation.data[:, [2, 5]] += 0.5

    def train(self, datasets: Sequence[Episodes], steps: int) -> None:
        blocks = self._transformer.blocks.parameters()
        matrices = [p for p in blocks if p.requires_grad and p.ndim == 2]
        optimizer = Optimizer(self._transformer, steps, 3e-3, matrices)
        sizes = torch.tensor([float(data.state[..., 0].numel()) for data in datasets])
        torch.backends.cuda.allow_fp16_bf16_reduction_math_sdp(True)  # It holds on a CPU too.
        recent = torch.ones(2)
        for _ in (progress := trange(steps, desc="Transformer", mininterval=30)):
            data = datasets[int(sizes.multinomial(1))]
            picks = torch.randint(len(data.colour), (_CHUNKS_PER_STEP // data.state.shape[1],))
            # The fused kernel's backward pass is several times slower at these sizes.
            with torch.autocast("cpu", torch.bfloat16), sdpa_kernel(SDPBackend.MATH):
                losses = self.losses(Episodes(*(part[picks] for part in data)))
            optimizer.step(losses.sum())
            recent = recent.lerp(losses.detach(), 0.01)
            progress.set_postfix(video=float(recent[0]), actions=float(recent[1]), refresh=False)

    def losses(self, batch: Episodes) -> Tensor:
        """Of the video and of the actions, over one cache window."""
        count, chunks = batch.state.shape[:2]
        observed, future = batch.observed.float(), batch.future.float()
        grey = self._grey[:, :, None].expand(count, -1, -1, -1, -1)
        conditioning = Conditioning(chain([observed[:, 0]], repeat(grey)), 1 + 2 * chunks)
        runner = LocalRunner(self._transformer, self._branch(batch.colour))
        runner.prefill(conditioning.attach(observed[:, 0], 0), 0)
        losses = []
        for chunk in range(chunks):
            start_frame = 1 + 2 * chunk
            if chunk:
                seen = torch.cat([future[:, chunk - 1, :, :1], observed[:, chunk]], dim=2)
                runner.prefill(conditioning.attach(seen, start_frame - 2), start_frame - 2)
            clean = VideoAndActions(future[:, chunk], batch.actions[:, chunk])
            state = batch.state[:, chunk]
            losses.append(_denoising_losses(runner, conditioning, clean, state, start_frame))
        return torch.stack(losses).mean(dim=0)

    def _branch(self, colours: Tensor) -> BranchCache:
        prompter, phrase = self._model.prompter, language.phrasing(self._generator)
        prompts = [*(prompter.token_ids(phrase.format(c)) for c in COLOURS), prompter.negative]
        with torch.no_grad():
            encoder = self._model.networks.text_encoder
            embedded = [encoder(torch.tensor(ids)) for ids in (prompts[:-1], prompts[-1:])]
        picks = colours.where(torch.rand(len(colours)) >= _NEGATIVE_SHARE, len(COLOURS))
        texts = []
        projected = [self._transformer.project_text(text, _TEXT_ROWS) for text in embedded]
        for layer in zip(*projected, strict=True):
            parts = zip(*map(_expanded, layer), strict=True)
            texts.append(KeysValues(*(torch.cat(part)[picks] for part in parts)))
        nothing = torch.zeros_like(texts[0].keys[:, :1])
        caches = [_GrowingCache() for _ in texts]
        return BranchCache(caches, texts, [KeysValues(nothing, nothing)] * len(texts))


def _expanded(text: KeysValues) -> tuple[Tensor, ...]:
    """With a row of the bias for each prompt, so that a batch can mix them."""
    return tuple(x.expand(len(text.keys), -1, -1, -1) for x in text)


def _denoising_losses(
    runner: LocalRunner,
    conditioning: Conditioning,
    clean: VideoAndActions,
    state: Tensor,
    start_frame: int,
) -> Tensor:
    uniform = torch.rand(len(state), 1)
    sigma = 0.999 * SHIFT * uniform / (1 + (SHIFT - 1) * uniform)
    noise = VideoAndActions(*map(torch.randn_like, clean))
    noisy = VideoAndActions(
        *(x.lerp(n, sigma.view(-1, *[1] * (x.ndim - 1))) for x, n in zip(clean, noise, strict=True))
    )
    video = conditioning.attach(noisy.video, start_frame)
    velocity = runner.start(
        PassInput(start_frame, (video, noisy.actions, state, to_timesteps(sigma)))
    )()
    return torch.stack(
        [F.mse_loss(v.float(), n - x) for v, n, x in zip(velocity, noise, clean, strict=True)]
    )
