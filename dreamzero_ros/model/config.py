"""The sizes in a checkpoint's config.json."""

from pathlib import Path
from typing import Annotated, Literal

from pydantic import AliasPath, BaseModel, ConfigDict, Field, PositiveInt, model_validator

from dreamzero_ros.model.files import parse, read_mapping

# Each bound is many times the released model's size. Beyond it, the file is damaged.
Width = Annotated[int, Field(gt=0, le=1 << 16)]
Count = Annotated[int, Field(gt=0, le=1024)]
Side = Annotated[int, Field(gt=0, le=4096)]


def _head(*path: str) -> AliasPath:
    return AliasPath("action_head_cfg", "config", *path)


class Backbone(BaseModel):
    """`diffusion_model_cfg`, the DiT's sizes, under NVIDIA's names."""

    model_config = ConfigDict(frozen=True, allow_inf_nan=False)

    dim: Width
    ffn_dim: Width
    num_heads: Count
    num_layers: Count
    in_dim: Count
    out_dim: Count
    freq_dim: Width = 256
    eps: Annotated[float, Field(gt=0, lt=1)] = 1e-6
    frame_seqlen: PositiveInt | None = None
    max_chunk_size: Annotated[int, Field(ge=-1, le=64)] = 4
    num_frame_per_block: Literal[2] = 2
    num_action_per_block: Count = 24
    num_state_per_block: Literal[1] = 1
    concat_first_frame_latent: bool = True

    @model_validator(mode="after")
    def _heads_divide_the_width(self) -> "Backbone":
        if self.dim % (2 * self.num_heads):
            raise ValueError(f"dim {self.dim} is no even multiple of num_heads {self.num_heads}")
        return self

    @property
    def head_dim(self) -> int:
        return self.dim // self.num_heads

    @property
    def window_chunks(self) -> int:
        """How many chunks are computed from one restart to the next."""
        return max(1, self.max_chunk_size)

    @property
    def window_frames(self) -> int:
        """Latent frames in a full window, from its first frame to its last prediction."""
        return 1 + self.num_frame_per_block * self.window_chunks


class Config(BaseModel):
    """The part of config.json that inference uses. Other sizes follow from tensor shapes."""

    model_config = ConfigDict(frozen=True, allow_inf_nan=False)

    backbone: Backbone = Field(validation_alias=_head("diffusion_model_cfg"))
    num_frames: int = Field(33, ge=9, le=513, validation_alias=_head("num_frames"))
    action_horizon: Count = Field(24, validation_alias=_head("action_horizon"))
    action_dim: Count = Field(32, validation_alias=_head("action_dim"))
    max_state_dim: Count = Field(64, validation_alias=_head("max_state_dim"))
    lora_rank: Width | None = Field(None, validation_alias=_head("lora_rank"))
    lora_alpha: float | None = Field(None, validation_alias=_head("lora_alpha"))
    video_height: Side | None = Field(None, validation_alias=_head("target_video_height"))
    video_width: Side | None = Field(None, validation_alias=_head("target_video_width"))
    decoupled: bool = Field(False, validation_alias=_head("decouple_inference_noise"))
    final_noise: float = Field(0.8, validation_alias=_head("video_inference_final_noise"))
    tiled: Literal[False] = Field(False, validation_alias=_head("tiled"))
    hardware_allowed: bool | None = None
    """Our own key, at the top level."""

    @classmethod
    def read(cls, folder: Path) -> "Config":
        path = folder / "config.json"
        return parse(cls, read_mapping(path), str(path))

    @property
    def target_size(self) -> tuple[int, int] | None:
        """Height and width to which the 5B variant shrinks the stitched image."""
        if self.video_height is None or self.video_width is None:
            return None
        return self.video_height, self.video_width

    @property
    def full_size(self) -> bool:
        """Whether it is more than a toy. The smallest Wan model is 1536 wide."""
        return self.backbone.dim >= 1024

    @property
    def fit_for_hardware(self) -> bool:
        """Whether its actions may reach a real robot. By default, a toy's may not."""
        return self.full_size if self.hardware_allowed is None else self.hardware_allowed
