"""The time of a 14B chunk on each card, projected from counts and assumed rates.

Nothing here was timed on a GPU: allow 20 % either way, and 35 % on Thor.
"""

from dataclasses import dataclass
from itertools import pairwise
from typing import Any

from support.timed_model import ChunkCosts, TimedModel

WIDTH, FEED_FORWARD, LAYERS = 5120, 13824, 40
FRAME_TOKENS, ROBOT_TOKENS, TEXT_ROWS, IMAGE_TOKENS = 880, 25, 128, 257
PASS_TOKENS = 2 * FRAME_TOKENS + ROBOT_TOKENS
WEIGHTS = 6 * WIDTH**2 + 2 * WIDTH * FEED_FORWARD
"""Of one block, that every pass multiplies by."""
STEM_WEIGHTS = 5 * WIDTH**2
"""Those of the first block that the CFG branches share."""
VAE_FLOP = (1.45e12, 4.44e12)
"""For the first image, and for a group of four."""

FUSED = 0.8
"""The share of the nominal bandwidth that a fused kernel reaches."""
CROSS_ATTENTION = 0.6
"""Its rate as a share of self-attention's."""
LAUNCH_SECONDS = 1e-6
HOST_SECONDS = 0.008
PREPARATION_SECONDS = 0.048
"""Decoding and stitching the newest frames, as `benchmarks.request_latency` measured it."""
GREY_GROUPS = 6
"""What the conditioning still lacks after a restart."""
COPY_STEP = 52e6
"""The bytes of one offloaded weight."""
BYTES_A_WEIGHT = {"bf16": 2, "fp8": 1, "w8a8": 1, "nvfp4": 0.5625}


@dataclass(frozen=True)
class Rates:
    """Assumed, in TFLOP/s and GB/s."""

    products: dict[str, float]
    attention: float
    convolution: float
    bandwidth: float
    pinned: float
    """From the host to the card."""
    host: float = 0.6
    """The host's time, relative to the busy core on which the 12 and 25 ms below were taken."""


RATES = {
    "h100": Rates({"bf16": 680, "fp8": 1250, "w8a8": 1200}, 520, 380, 3350, 50),
    "pro6000": Rates({"bf16": 380, "fp8": 680, "w8a8": 650, "nvfp4": 1200}, 310, 260, 1792, 50),
    "rtx5090": Rates({"bf16": 215, "fp8": 370, "w8a8": 620, "nvfp4": 1150}, 190, 170, 1792, 50),
    "rtx4090": Rates({"bf16": 160, "fp8": 280, "w8a8": 500}, 150, 125, 1008, 24),
    "thor": Rates({"bf16": 105, "fp8": 200, "w8a8": 180, "nvfp4": 350}, 45, 55, 273, 0, 1.0),
}


@dataclass(frozen=True)
class Projection:
    """For what `episode` counted on a card. All results are in seconds."""

    rates: Rates
    counted: dict[str, Any]

    def model(self) -> TimedModel:
        """With the costs of the second window, which has no new instruction."""
        chunks = self.counted["windows"]
        pairs = pairwise(chunks[3:])
        return TimedModel([self.chunk(*pair) for pair in pairs], self.reading())

    def reading(self) -> float:
        """What a new instruction adds: the weights of umT5, and of the text's keys and values."""
        text_bytes = 13.46e9
        seconds = 0.025 * self.rates.host + self.streaming(text_bytes)
        return seconds + self.copying(text_bytes) * self.counted["plan"]["memory"]["offload"]

    def chunk(self, before: dict[str, Any], work: dict[str, Any]) -> ChunkCosts:
        position, rates = work["position"], self.rates
        steps, guided = work["steps"], work["guided_steps"]
        shared = self.products(PASS_TOKENS, STEM_WEIGHTS) + self.attention(PASS_TOKENS, position)
        passes = (steps + guided) * LAYERS * self.block(PASS_TOKENS, position)
        denoising = passes - guided * shared + HOST_SECONDS
        restart = position == 1
        observed = FRAME_TOKENS if restart else 2 * FRAME_TOKENS
        # The last block of a prefill stops at its keys and values, which is a quarter of it.
        prefill = work["prefills"] * (LAYERS - 0.75) * self.block(observed, max(0, position - 2))
        newest = PREPARATION_SECONDS + self.copying(work["pinned_bytes"]) + prefill
        if not restart:
            grey = [self.vae(1)] * GREY_GROUPS * (position == 3)
            return ChunkCosts(grey, (self.vae(0), self.vae(1)), newest + self.vae(1), denoising)
        # CLIP, the keys and values of its features, its image and two grey groups.
        newest += 0.012 * rates.host + max(1.08 / rates.products["bf16"], self.streaming(4.19e9))
        newest += self.vae(0) + 2 * self.vae(1)
        prefetched = before["pinned_bytes_for_next"]
        newest += self.streaming(2 * prefetched)  # Out of the KV cache again.
        copies = [self.copying(COPY_STEP)] * round(prefetched / COPY_STEP)
        return ChunkCosts(copies, (), newest, denoising)

    def copying(self, size: float) -> float:
        return size / (self.rates.pinned * 1e9) if self.rates.pinned else 0

    def block(self, tokens: int, position: int) -> float:
        traffic, launches = self.counted["traffic"]["block"][str(max(1, position))]
        cross = 4 * tokens * WIDTH * (TEXT_ROWS + IMAGE_TOKENS)
        return (
            self.products(tokens, WEIGHTS)
            + self.attention(tokens, position)
            + cross / (self.rates.attention * CROSS_ATTENTION * 1e12)
            + self.streaming(traffic * tokens / PASS_TOKENS)
            + launches * LAUNCH_SECONDS
        )

    def products(self, tokens: int, weights: int) -> float:
        kind = self.counted["plan"]["memory"]["weights"] or "bf16"
        arithmetic = 2 * tokens * weights / (self.rates.products[kind] * 1e12)
        return max(arithmetic, self.streaming(weights * BYTES_A_WEIGHT[kind]))

    def attention(self, tokens: int, position: int) -> float:
        rate = self.rates.attention
        return 4 * tokens * WIDTH * (position * FRAME_TOKENS + tokens) / (rate * 1e12)

    def vae(self, group: int) -> float:
        convolutions = VAE_FLOP[group] / (self.rates.convolution * 1e12)
        return convolutions + self.streaming(self.counted["traffic"]["vae"][group])

    def streaming(self, size: float) -> float:
        return size / (self.rates.bandwidth * 1e9 * FUSED)
