"""From an instruction to token ids."""

import html
import json
from pathlib import Path

import ftfy
from tokenizers import Tokenizer

from dreamzero_ros.model.files import check_file, locate
from dreamzero_ros.model.transformer import TEXT_ROWS
from dreamzero_ros.schema.errors import CheckpointError, listing

DEFAULT_TOKENIZER = "google/umt5-xxl"

_PROMPTS = json.loads(Path(__file__).with_name("prompts.json").read_text())
_END_OF_TEXT = 1

TokenIds = tuple[int, ...]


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
    def __init__(self, tag: str, tokenizer: Tokenizer, vocabulary: int) -> None:
        templates = _PROMPTS["templates"]
        if tag not in templates:
            raise CheckpointError(f"no prompt is known for {tag!r}; known: {listing(templates)}")
        if tokenizer.get_vocab_size() > vocabulary:
            raise CheckpointError(
                f"the tokenizer has {tokenizer.get_vocab_size()} tokens and the text encoder "
                f"{vocabulary}; give the tokenizer that this checkpoint was trained with"
            )
        self._template: str = templates[tag]
        self._tokenizer = tokenizer
        self.negative = self._tokenize(clean(_PROMPTS["negative"]))

    def text(self, instruction: str) -> str:
        return clean(self._template.replace("{instruction}", instruction.lower()))

    def token_ids(self, instruction: str) -> TokenIds:
        """Without padding."""
        return self._tokenize(self.text(instruction))

    def _tokenize(self, text: str) -> TokenIds:
        ids = self._tokenizer.encode(text, add_special_tokens=False).ids
        return (*ids[: TEXT_ROWS - 1], _END_OF_TEXT)
