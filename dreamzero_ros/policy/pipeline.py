"""The read-only parts that all sessions share, and the conversions into their tensors."""

from collections.abc import Mapping, Sequence

import numpy as np
import torch
from numpy.typing import ArrayLike
from tokenizers import Tokenizer
from torch import Tensor

from dreamzero_ros.model.cache import Branch
from dreamzero_ros.model.heads import PATCH
from dreamzero_ros.model.networks import Networks
from dreamzero_ros.policy.branches import GraphRunner, LocalRunner, Runner
from dreamzero_ros.policy.checks import checked_numbers
from dreamzero_ros.policy.peer import Peer
from dreamzero_ros.policy.prompt import Prompt, Prompter
from dreamzero_ros.policy.recipe import Recipe
from dreamzero_ros.policy.sampler import Pair
from dreamzero_ros.policy.slots import Slots
from dreamzero_ros.policy.views import Stitcher
from dreamzero_ros.schema import CheckpointError, InputError, Sampling
from dreamzero_ros.schema.embodiment import Framing
from dreamzero_ros.schema.observation import MAX_KEPT_INSTRUCTIONS
from dreamzero_ros.schema.runtime import MemoryPlan, Runtime

Noise = tuple[ArrayLike, ArrayLike]
"""For the video and for the actions."""

_BATCHED_REQUESTS = 8
_MAX_NOISE = 100


class Pipeline:
    def __init__(
        self,
        networks: Networks,
        recipe: Recipe,
        tokenizer: Tokenizer,
        framing: Framing = Framing(),  # noqa: B008
    ) -> None:
        self.networks, self.recipe = networks, recipe
        self.plan, self.runtime, self.slots = MemoryPlan(), Runtime(), Slots()
        self.batched = False
        """Whether guidance branches, and requests that run together, share their passes."""
        self.peer: Peer | None = None
        self.fingerprint = np.zeros(0)
        """Numbers that tell this checkpoint from any other."""
        self._texts: dict[Prompt, Tensor] = {}
        self._spares: list[Runner] = []
        self.stitcher = Stitcher(recipe, networks.config.target_size, framing.layout)
        tag = recipe.embodiment.tag
        self.prompter = Prompter(tag, framing.prompt, tokenizer, networks.sizes.text)
        (height, width), stride = self.stitcher.network_size, networks.sizes.vae.stride
        if height % (stride * PATCH) or width % (stride * PATCH):
            raise CheckpointError(
                f"the {width}×{height} picture is no multiple of {stride * PATCH}"
            )
        self.latent_size = (height // stride, width // stride)
        self.frame_tokens = self.latent_size[0] * self.latent_size[1] // PATCH**2
        if (
            declared := networks.config.backbone.frame_seqlen or self.frame_tokens
        ) < self.frame_tokens:
            # The reference would cut its attention short, in a way that nothing here can check.
            raise CheckpointError(
                f"frame_seqlen is {declared} in config.json, but a frame has {self.frame_tokens} "
                "tokens"
            )

    @property
    def batch_size(self) -> int:
        """How many requests advance together."""
        return _BATCHED_REQUESTS if self.batched else 1

    def video(self, canvases: Sequence[np.ndarray]) -> Tensor:
        video = self.stitcher.network_input(np.stack(canvases), self.networks.device)
        return video.to(self.networks.dtype)

    def state(self, state: Mapping[str, np.ndarray]) -> Tensor:
        values = self.recipe.normalize_state(state, self.networks.config.max_state_dim)
        return torch.from_numpy(values[None]).to(self.networks.device, self.networks.dtype)

    @torch.no_grad()
    def text(self, prompt: Prompt) -> Tensor:
        """The text encoder's output. Recent ones are kept, because it has 11 GB of weights."""
        if isinstance(prompt, bytes):
            given = torch.frombuffer(bytearray(prompt), dtype=torch.float32)
            given = given.view(1, -1, self.networks.sizes.text.width)
            return given.to(self.networks.device, self.networks.dtype)
        text = self._texts.pop(prompt, None)
        if text is None:
            text = self.networks.text_encoder(torch.tensor([prompt], device=self.networks.device))
        self._texts[prompt] = text
        if len(self._texts) > MAX_KEPT_INSTRUCTIONS + 2:  # The negative prompt, and the warm-up.
            self._texts.pop(next(iter(self._texts)), None)
        return text

    def forget_texts(self) -> None:
        self._texts.clear()

    def local_runner(self) -> Runner:
        transformer = self.networks.transformer
        branch = Branch(transformer.new_cache(self.frame_tokens, self.plan.cache8))
        kind = GraphRunner if self.runtime.compile == "graphs" else LocalRunner
        return kind(transformer, branch, self.runtime.attention)

    def runner(self, negative: bool) -> Runner:
        if negative and self.peer:
            return self.peer.runner()
        return self._spares.pop() if self._spares else self.local_runner()

    def take_back(self, runners: Sequence[Runner]) -> None:
        """Recorded graphs are kept for the next session, because recording takes seconds."""
        self._spares += [runner for runner in runners if isinstance(runner, GraphRunner)]

    def final_noise(self, sampling: Sampling) -> float:
        if sampling.video_final_noise is not None:
            return sampling.video_final_noise
        return self.networks.config.final_noise if self.networks.config.decoupled else 0.0

    def starting_noise(self, seed: int, given: Noise | None) -> Pair:
        """Drawn on the CPU, so that it is the same on every device."""
        config = self.networks.config
        shapes = (
            (config.backbone.out_dim, config.backbone.num_frame_per_block, *self.latent_size),
            (config.action_horizon, config.action_dim),
        )
        if given is None:
            noise = [torch.randn(s, generator=torch.Generator().manual_seed(seed)) for s in shapes]
        else:
            parts = (checked_numbers(part, "noise", _MAX_NOISE) for part in given)
            noise = [torch.from_numpy(part.astype(np.float32)) for part in parts]
        if tuple(x.shape for x in noise) != shapes:
            raise InputError(f"noise must be two finite arrays of the shapes {shapes}")
        return Pair(*(x[None].to(self.networks.device) for x in noise))

    def wait_for_device(self) -> None:
        """Keep the host from queueing a whole chunk, which could then not be abandoned."""
        if self.networks.device.type == "cuda":
            torch.cuda.current_stream(self.networks.device).record_event().synchronize()
