"""The prompt that the model reads: made from an instruction, and encoded."""

import html
import json
from pathlib import Path

import ftfy
import numpy as np
import torch
from tokenizers import Tokenizer
from torch import Tensor

from dreamzero_ros.model.device import device_guard, to_device
from dreamzero_ros.model.files import check_file, locate
from dreamzero_ros.model.networks import Networks
from dreamzero_ros.model.text_encoder import TextSizes
from dreamzero_ros.model.transformer import TEXT_ROWS
from dreamzero_ros.schema.errors import CheckpointError, InputError, ProfileError, listing
from dreamzero_ros.schema.observation import (
    MAX_INSTRUCTION_LENGTH,
    MAX_KEPT_INSTRUCTIONS,
    checked_numbers,
)

DEFAULT_TOKENIZER = "google/umt5-xxl"

_PROMPTS = json.loads(Path(__file__).with_name("prompts.json").read_text())
_END_OF_TEXT = 1

TokenIds = tuple[int, ...]
Prompt = TokenIds | bytes
"""Token ids, or the text encoder's output as float32 bytes, so that both compare by value."""


def clean(text: str) -> str:
    """Tidy text as Wan's tokenizer does before it splits it."""
    return " ".join(html.unescape(html.unescape(ftfy.fix_text(text))).split())


def has_known_prompt(tag: str) -> bool:
    """Whether we know the sentence that training put around this embodiment's instructions."""
    return tag in _PROMPTS["templates"]


def load_tokenizer(source: str | Path) -> Tokenizer:
    """Load a tokenizer.json, given as a file, as its folder or as a Hugging Face id.

    Not through transformers, whose T5Tokenizer gives unknown characters other ids than umT5's.
    """
    path = Path(source).expanduser()
    if not path.is_file():
        path = locate(source, ["tokenizer.json"]) / "tokenizer.json"
    check_file(path)
    try:
        tokenizer = Tokenizer.from_file(str(path))
    except Exception as error:  # The library raises nothing more specific.
        raise CheckpointError(f"{path} is no tokenizer ({error}); download it again") from error
    tokenizer.no_padding()
    tokenizer.no_truncation()
    return tokenizer


class Prompter:
    """Turns an instruction into a prompt, with the template that training put around it."""

    def __init__(
        self, tag: str, template: str | None, tokenizer: Tokenizer, sizes: TextSizes
    ) -> None:
        templates = _PROMPTS["templates"]
        if template is None and not has_known_prompt(tag):
            raise CheckpointError(
                f"no prompt is known for {tag!r}, only for {listing(templates)}; give the "
                "template that it was trained with as `prompt` in the robot profile"
            )
        if template is not None and "{instruction}" not in template:
            raise ProfileError("the prompt template must have {instruction} in it")
        if tokenizer.get_vocab_size() > sizes.vocabulary:
            raise CheckpointError(
                f"the tokenizer has {tokenizer.get_vocab_size()} tokens and the text encoder "
                f"{sizes.vocabulary}; give the tokenizer that this checkpoint was trained with"
            )
        self.template: str = template or templates[tag]
        self._tokenizer = tokenizer
        self._sizes = sizes
        self.negative = self._tokenize(clean(_PROMPTS["negative"]))

    def text(self, instruction: str) -> str:
        """The instruction inside its template."""
        return clean(self.template.replace("{instruction}", instruction.lower()))

    def token_ids(self, instruction: str) -> TokenIds:
        """The token ids of the instruction inside its template, without padding."""
        return self._tokenize(self.text(instruction))

    def instruction(self, given: object) -> Prompt:
        """The prompt for text, for token ids or for the text encoder's output."""
        if isinstance(given, str):
            return self.token_ids(_checked_text(given, "the instruction"))
        return self._encoded(given, "the instruction")

    def negative_prompt(self, given: object) -> Prompt:
        """The prompt that CFG steers away from. Text gets no template, and None is NVIDIA's."""
        if isinstance(given, str):
            return self._tokenize(clean(_checked_text(given, "the negative prompt")))
        return self.negative if given is None else self._encoded(given, "the negative prompt")

    def _encoded(self, given: object, name: str) -> Prompt:
        sizes = self._sizes
        values = checked_numbers(given, name, max(1e4, sizes.vocabulary))
        fits = values.ndim and 1 <= len(values) <= TEXT_ROWS
        if fits and values.shape[1:] == (sizes.width,):
            return values.astype("<f4").tobytes()
        are_ids = fits and values.ndim == 1 and values.dtype.kind in "iu" and values.any()
        if are_ids and 0 <= values.min() <= values.max() < sizes.vocabulary:
            return tuple(np.trim_zeros(values, "b").tolist())  # Zeros are the padding.
        raise InputError(
            f"{name} must be text, 1 to {TEXT_ROWS} token ids below {sizes.vocabulary}, "
            f"or as many embeddings of width {sizes.width}"
        )

    def _tokenize(self, text: str) -> TokenIds:
        ids = self._tokenizer.encode(text, add_special_tokens=False).ids
        return (*ids[: TEXT_ROWS - 1], _END_OF_TEXT)


class TextCache:
    """Runs the text encoder, and keeps its recent outputs, because it has 11 GB of weights."""

    def __init__(self, networks: Networks) -> None:
        self._networks = networks
        self._outputs: dict[Prompt, Tensor] = {}
        """In the order of their last use."""

    @torch.no_grad()
    def encode(self, prompt: Prompt) -> Tensor:
        """The prompt as 1 × tokens × width, on the device."""
        networks = self._networks
        if isinstance(prompt, bytes):
            given = torch.frombuffer(bytearray(prompt), dtype=torch.float32)
            embeddings = given.view(1, -1, networks.sizes.text.width)
            return to_device(embeddings.to(networks.dtype), networks.device)
        text = self._outputs.pop(prompt, None)
        if text is None:
            with device_guard(networks.device):
                text = networks.text_encoder(torch.tensor([prompt]))
        self._outputs[prompt] = text
        # The two more are the negative prompt and the warm-up's instruction.
        if len(self._outputs) > MAX_KEPT_INSTRUCTIONS + 2:
            self._outputs.pop(next(iter(self._outputs)), None)
        return text

    def clear(self) -> None:
        self._outputs.clear()


def _checked_text(text: str, name: str) -> str:
    if len(text) > MAX_INSTRUCTION_LENGTH:
        raise InputError(f"{name} must be text of at most {MAX_INSTRUCTION_LENGTH} characters")
    return text
