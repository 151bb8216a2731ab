"""A checkpoint that is loaded on its device."""

from collections.abc import Sequence
from contextlib import nullcontext
from dataclasses import dataclass, field

import numpy as np
import torch

from dreamzero_ros.model.loading import choose_devices
from dreamzero_ros.model.networks import Networks
from dreamzero_ros.policy.loading import Checkpoint, check_before_download, read_checkpoint
from dreamzero_ros.policy.noise import NoiseShapes
from dreamzero_ros.policy.prompt import Prompter, TextCache
from dreamzero_ros.policy.sampler import check_sampling, final_noise_level, noise_levels
from dreamzero_ros.policy.transforms import Transforms
from dreamzero_ros.policy.views import Stitcher
from dreamzero_ros.runtime.batching import Batcher
from dreamzero_ros.runtime.peer import Peer, PeerConfig
from dreamzero_ros.runtime.placement import load_networks
from dreamzero_ros.runtime.planning import RunPlan
from dreamzero_ros.runtime.pool import RunnerPool, Slots
from dreamzero_ros.runtime.runners import Stage
from dreamzero_ros.schema import Embodiment, Sampling
from dreamzero_ros.schema.embodiment import Framing
from dreamzero_ros.schema.options import ModelOptions

_FEW_TOKENS = 256
"""With more tokens in a frame, one CFG branch fills the device, and batching gains nothing."""


@dataclass(frozen=True, eq=False, repr=False)
class Pipeline:
    """The networks with their pre- and postprocessing. Any number of sessions share one."""

    embodiment: Embodiment
    device: torch.device
    dtype: torch.dtype
    networks: Networks
    transforms: Transforms
    stitcher: Stitcher
    prompter: Prompter
    texts: TextCache
    noise_shapes: NoiseShapes
    fingerprint: np.ndarray
    """Numbers that tell this checkpoint from any other. Exported sessions hold them."""
    digest: str
    """A hash of every weight, and of how inputs and actions are transformed."""
    plan: RunPlan
    batcher: Batcher
    runners: RunnerPool
    slots: Slots
    sampling: Sampling = field(default_factory=Sampling)
    """The settings of sessions that are given none."""
    stage: Stage = nullcontext
    """It wraps each stage of a chunk, and does nothing unless `bench` is measuring."""

    @classmethod
    def from_options(
        cls,
        options: ModelOptions,
        embodiment: str | None = None,
        framing: Framing = Framing(),  # noqa: B008
        branches: int = 2,
    ) -> "Pipeline":
        """Load without warming up, leaving room for so many CFG branches."""
        check_before_download(options, embodiment, framing, branches)
        checkpoint = read_checkpoint(options, embodiment, framing)
        devices = choose_devices(options.device)
        plan = checkpoint.plan(options.runtime, devices, branches)
        return cls.from_checkpoint(checkpoint, devices, plan, options.sampling)

    @classmethod
    def from_checkpoint(
        cls,
        checkpoint: Checkpoint,
        devices: Sequence[torch.device],
        plan: RunPlan,
        sampling: Sampling = Sampling(),  # noqa: B008
    ) -> "Pipeline":
        """Read a checkpoint's weights onto one device or two, as `plan` says."""
        networks = checkpoint.networks
        # The second GPU's process starts first, so that both load at the same time.
        peer = _start_peer(checkpoint, devices[1], plan) if len(devices) > 1 else None
        if devices[0].type != "meta":
            plan.log()
        fingerprint = load_networks(networks, checkpoint.tensors, devices[0], plan)
        if peer:
            peer.connect()
        # Compiled, each size of a batch would be one more graph to make while the arm moves.
        batched = not peer and plan.compile == "none" and checkpoint.frame_tokens <= _FEW_TOKENS
        config = networks.config
        latent_frames = (config.backbone.out_dim, config.backbone.num_frame_per_block)
        return cls(
            embodiment=checkpoint.transforms.embodiment,
            device=networks.device,
            dtype=networks.dtype,
            networks=networks,
            transforms=checkpoint.transforms,
            stitcher=checkpoint.stitcher,
            prompter=checkpoint.prompter,
            texts=TextCache(networks),
            noise_shapes=NoiseShapes(
                video=(*latent_frames, *checkpoint.latent_size),
                actions=(config.action_horizon, config.action_dim),
            ),
            fingerprint=np.hstack(
                [fingerprint.samples.numpy(), checkpoint.transforms.statistics()]
            ),
            digest=checkpoint.digest(fingerprint.checksums),
            plan=plan,
            batcher=Batcher(networks.transformer, plan.attention, batched),
            runners=RunnerPool(networks.transformer, checkpoint.frame_tokens, plan, peer),
            slots=Slots(plan.sessions),
            sampling=sampling,
        )

    def check_sampling(self, sampling: Sampling) -> None:
        """Refuse settings that cannot take effect with this model, its devices or its plan."""
        self.prompter.negative_prompt(sampling.negative_prompt)
        noise_levels(final_noise_level(self.networks.config, sampling), sampling)
        check_sampling(sampling, self.device, two_devices=bool(self.runners.peer))
        if sampling.unquantized:
            self.plan.summary.check_lossless()


def _start_peer(checkpoint: Checkpoint, device: torch.device, plan: RunPlan) -> Peer:
    peer_config = PeerConfig(
        folder=str(checkpoint.folder),
        base=checkpoint.base,
        device=str(device),
        dtype=str(checkpoint.networks.dtype),
        frame_tokens=checkpoint.frame_tokens,
        plan=plan,
    )
    return Peer(peer_config)
