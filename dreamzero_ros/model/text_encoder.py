"""umT5, from transformers."""

from dataclasses import dataclass

from torch import Tensor, nn
from transformers import UMT5Config, UMT5EncoderModel

from dreamzero_ros.model.device import to_device
from dreamzero_ros.model.naming import Rules, rename

_NAMES: Rules = (
    (r"^embed_tokens", "token_embedding"),
    (r"^final_layer_norm", "norm"),
    (r"^block\.", "blocks."),
    (r"layer\.0\.layer_norm", "norm1"),
    (r"layer\.1\.layer_norm", "norm2"),
    (r"layer\.0\.SelfAttention\.relative_attention_bias", "pos_embedding.embedding"),
    (r"layer\.0\.SelfAttention", "attn"),
    (r"layer\.1\.DenseReluDense\.wi_0", "ffn.gate.0"),
    (r"layer\.1\.DenseReluDense\.wi_1", "ffn.fc1"),
    (r"layer\.1\.DenseReluDense\.wo", "ffn.fc2"),
)


@dataclass(frozen=True)
class TextSizes:
    """The text encoder's sizes. The defaults are umT5-XXL's."""

    vocabulary: int = 256384
    width: int = 4096
    heads: int = 64
    head_dim: int = 64
    feed_forward: int = 10240
    layers: int = 24
    buckets: int = 32


class TextEncoder(nn.Module):
    """umT5's encoder, which turns a prompt's token ids into embeddings."""

    def __init__(self, sizes: TextSizes) -> None:
        super().__init__()
        config = UMT5Config(
            vocab_size=sizes.vocabulary,
            d_model=sizes.width,
            num_heads=sizes.heads,
            d_kv=sizes.head_dim,
            d_ff=sizes.feed_forward,
            num_layers=sizes.layers,
            relative_attention_num_buckets=sizes.buckets,
            relative_attention_max_distance=128,
            feed_forward_proj="gated-gelu",
            layer_norm_epsilon=1e-6,
            # cuDNN would build a plan for each length of text, which takes far longer than this.
            attn_implementation="eager",
        )
        self.encoder = UMT5EncoderModel(config).encoder

    def forward(self, token_ids: Tensor) -> Tensor:
        """Batch × tokens × width, from ids on the host.

        Padding would be masked and then zeroed, so give none.
        """
        table = self.encoder.embed_tokens
        device = self.encoder.final_layer_norm.weight.device
        if table.weight.device == device:
            embedded = table(to_device(token_ids, device))
        else:  # The table is offloaded, and a few of its rows are all that has to travel.
            embedded = to_device(table(token_ids), device)
        return self.encoder(inputs_embeds=embedded).last_hidden_state

    def stored(self) -> dict[str, list[Tensor]]:
        """Where each of the checkpoint's tensors belongs."""
        return {rename(name, _NAMES): [x] for name, x in self.encoder.state_dict().items()}
