"""The read-only parts that all sessions share, and the conversions into their tensors."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import torch
from tokenizers import Tokenizer
from torch import Tensor

from dreamzero_ros.model.heads import PATCH
from dreamzero_ros.model.networks import Networks
from dreamzero_ros.model.transfers import to_device
from dreamzero_ros.policy.noise import Shapes
from dreamzero_ros.policy.prompt import Prompt, Prompter
from dreamzero_ros.policy.slots import Slots
from dreamzero_ros.policy.transforms import Transforms
from dreamzero_ros.policy.views import Stitcher
from dreamzero_ros.runtime.batching import Batcher
from dreamzero_ros.runtime.card import current
from dreamzero_ros.runtime.graphs import GraphPool
from dreamzero_ros.runtime.peer import Peer
from dreamzero_ros.runtime.placement import new_runner
from dreamzero_ros.runtime.planning import RunPlan
from dreamzero_ros.runtime.runners import Runner
from dreamzero_ros.schema import CheckpointError, Sampling
from dreamzero_ros.schema.embodiment import Framing
from dreamzero_ros.schema.observation import MAX_KEPT_INSTRUCTIONS

_BATCHED_REQUESTS = 8


@dataclass
class BranchState:
    """The runner of one CFG branch, and what its caches hold."""

    runner: Runner
    prompt: Prompt | None = None
    image: Tensor | None = None
    """The CLIP features of the window that it has begun."""
    known: int = 0
    """How many of that window's observations are in its KV cache for good."""


class Pipeline:
    def __init__(
        self,
        networks: Networks,
        transforms: Transforms,
        tokenizer: Tokenizer,
        framing: Framing = Framing(),  # noqa: B008
    ) -> None:
        self.networks = networks
        self.transforms = transforms
        self.plan = RunPlan()
        self.slots = Slots()
        self.batched = False
        """Whether guidance branches, and requests that run together, share their passes."""
        self.peer: Peer | None = None
        self.fingerprint = np.zeros(0)
        """Numbers that tell this checkpoint from any other."""
        self._texts: dict[Prompt, Tensor] = {}
        self._graphs = GraphPool()
        self._spares: tuple[list[BranchState], ...] = ([], [])
        """Branches with recorded graphs: for instructions, and for negative prompts."""
        self.stitcher = Stitcher(transforms, networks.config.target_size, framing.layout)
        tag = transforms.embodiment.tag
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

    @property
    def batcher(self) -> Batcher | None:
        return Batcher(self.networks.transformer, self.plan.attention) if self.batched else None

    @property
    def noise_shapes(self) -> Shapes:
        config = self.networks.config
        video = (config.backbone.out_dim, config.backbone.num_frame_per_block, *self.latent_size)
        return video, (config.action_horizon, config.action_dim)

    def video(self, canvases: Sequence[np.ndarray]) -> Tensor:
        video = self.stitcher.network_input(np.stack(canvases), self.networks.device)
        return video.to(self.networks.dtype)

    def state(self, state: Mapping[str, np.ndarray]) -> Tensor:
        values = self.transforms.normalize_state(state, self.networks.config.max_state_dim)
        return self._tensor(torch.from_numpy(values[None]))

    @torch.no_grad()
    def text(self, prompt: Prompt) -> Tensor:
        """The text encoder's output. Recent ones are kept, because it has 11 GB of weights."""
        if isinstance(prompt, bytes):
            given = torch.frombuffer(bytearray(prompt), dtype=torch.float32)
            return self._tensor(given.view(1, -1, self.networks.sizes.text.width))
        text = self._texts.pop(prompt, None)
        if text is None:
            with current(self.networks.device):
                text = self.networks.text_encoder(torch.tensor([prompt]))
        self._texts[prompt] = text
        if len(self._texts) > MAX_KEPT_INSTRUCTIONS + 2:  # The negative prompt, and the warm-up.
            self._texts.pop(next(iter(self._texts)), None)
        return text

    def forget_texts(self) -> None:
        self._texts.clear()

    def local_runner(self) -> Runner:
        return new_runner(self.networks.transformer, self.frame_tokens, self.plan, self._graphs)

    def lend_branch(self, negative: bool) -> BranchState:
        if spares := self._spares[negative]:
            return spares.pop()
        return BranchState(self.peer.runner() if negative and self.peer else self.local_runner())

    def take_back(self, branches: list[BranchState]) -> None:
        """Empties the list. Recorded graphs are kept for the next session: they take seconds."""
        if self.plan.compile == "graphs":
            for spares, branch in zip(self._spares, branches, strict=False):
                spares.append(BranchState(branch.runner, branch.prompt))
        branches.clear()

    def final_noise(self, sampling: Sampling) -> float:
        if sampling.video_final_noise is not None:
            return sampling.video_final_noise
        return self.networks.config.final_noise if self.networks.config.decoupled else 0.0

    def wait_for_device(self) -> None:
        """Keep the host from queueing a whole chunk, which could then not be abandoned."""
        if self.networks.device.type == "cuda":
            torch.cuda.current_stream(self.networks.device).record_event().synchronize()

    def _tensor(self, values: Tensor) -> Tensor:
        return to_device(values.to(self.networks.dtype), self.networks.device)
