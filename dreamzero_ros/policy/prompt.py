"""From an instruction, in any of its forms, to the prompt that the model reads."""

import html
import json
from pathlib import Path

import ftfy
import numpy as np
from tokenizers import Tokenizer

from dreamzero_ros.model.files import check_file, locate
from dreamzero_ros.model.text_encoder import TextSizes
from dreamzero_ros.model.transformer import TEXT_ROWS
from dreamzero_ros.policy.checks import checked_numbers
from dreamzero_ros.schema.errors import CheckpointError, InputError, ProfileError, listing
from dreamzero_ros.schema.observation import MAX_INSTRUCTION_LENGTH

DEFAULT_TOKENIZER = "google/umt5-xxl"

_PROMPTS = json.loads(Path(__file__).with_name("prompts.json").read_text())
_END_OF_TEXT = 1

TokenIds = tuple[int, ...]
Prompt = TokenIds | bytes
"""Bytes are the text encoder's output in float32, so that all prompts compare by value."""


def clean(text: str) -> str:
    return " ".join(html.unescape(html.unescape(ftfy.fix_text(text))).split())


def load_tokenizer(source: str | Path) -> Tokenizer:
    """From a tokenizer.json, its folder or a Hugging Face id.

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
    def __init__(
        self, tag: str, template: str | None, tokenizer: Tokenizer, sizes: TextSizes
    ) -> None:
        templates, vocabulary = _PROMPTS["templates"], sizes.vocabulary
        if template is None and tag not in templates:
            raise CheckpointError(
                f"no prompt is known for {tag!r}, only for {listing(templates)}; give the "
                "template that it was trained with as `prompt` in the robot profile"
            )
        if template is not None and "{instruction}" not in template:
            raise ProfileError("the prompt template must have {instruction} in it")
        if tokenizer.get_vocab_size() > vocabulary:
            raise CheckpointError(
                f"the tokenizer has {tokenizer.get_vocab_size()} tokens and the text encoder "
                f"{vocabulary}; give the tokenizer that this checkpoint was trained with"
            )
        self.template: str = template or templates[tag]
        self._tokenizer = tokenizer
        self._sizes = sizes
        self.negative = self._tokenize(clean(_PROMPTS["negative"]))

    def text(self, instruction: str) -> str:
        return clean(self.template.replace("{instruction}", instruction.lower()))

    def token_ids(self, instruction: str) -> TokenIds:
        """Without padding."""
        return self._tokenize(self.text(instruction))

    def instruction(self, given: object) -> Prompt:
        if isinstance(given, str):
            return self.token_ids(_checked_text(given, "the instruction"))
        return self._encoded(given, "the instruction")

    def negative_prompt(self, given: object) -> Prompt:
        """Its text is read as it is, without the template."""
        if isinstance(given, str):
            return self._tokenize(clean(_checked_text(given, "the negative prompt")))
        return self.negative if given is None else self._encoded(given, "the negative prompt")

    def _encoded(self, given: object, name: str) -> Prompt:
        values, sizes = checked_numbers(given, name, max(1e4, self._sizes.vocabulary)), self._sizes
        fits = values.ndim and 1 <= len(values) <= TEXT_ROWS
        if fits and values.shape[1:] == (sizes.width,):
            return values.astype("<f4").tobytes()
        ids = fits and values.ndim == 1 and values.dtype.kind in "iu" and values.any()
        if ids and 0 <= values.min() <= values.max() < sizes.vocabulary:
            return tuple(np.trim_zeros(values, "b").tolist())  # Zeros are the padding.
        raise InputError(
            f"{name} must be text, 1 to {TEXT_ROWS} token ids below {sizes.vocabulary}, "
            f"or as many embeddings of width {sizes.width}"
        )

    def _tokenize(self, text: str) -> TokenIds:
        ids = self._tokenizer.encode(text, add_special_tokens=False).ids
        return (*ids[: TEXT_ROWS - 1], _END_OF_TEXT)


def _checked_text(text: str, name: str) -> str:
    if len(text) > MAX_INSTRUCTION_LENGTH:
        raise InputError(f"{name} must be text of at most {MAX_INSTRUCTION_LENGTH} characters")
    return text
