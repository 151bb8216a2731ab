"""The instructions that the demo's model is taught, and a tokenizer for them."""

import json
from importlib.resources import files

import numpy as np
from tokenizers import Tokenizer, models, pre_tokenizers

from dreamzero_ros.policy.prompt import clean

TAG = "oxe_droid"

_OPENINGS = ("", "", "", "please", "now", "can you", "?", "? ?")
_VERBS = ("touch", "touch", "tap", "press", "poke", "go to", "reach for", "point at", "?", "? ?")
_NOUNS = ("block", "block", "cube", "box", "one", "?", "")
_ENDINGS = ("", "", "", ".", "!", ", please", "?", "? ? ?")
_UNKNOWN_WORD = "whatever"


def phrasing(generator: np.random.Generator) -> str:
    """An instruction with `{}` for its colour. Some of its words are not in the vocabulary."""
    parts = (_OPENINGS, _VERBS, ("the", "the", "that", ""), ("{}",), _NOUNS, _ENDINGS)
    return " ".join(generator.choice(words) for words in parts).replace("?", _UNKNOWN_WORD)


def tokenizer(colours: tuple[str, ...]) -> Tokenizer:
    """Whole words. Each fixed stretch of the prompt is one token, which keeps training short."""
    prompts = json.loads((files("dreamzero_ros.policy") / "prompts.json").read_text())
    stretches = [*prompts["templates"][TAG].split("{instruction}"), prompts["negative"]]
    words = " ".join([*_OPENINGS, *_VERBS, *_NOUNS, *_ENDINGS, *colours, "the", "that"]).split()
    tokens = ["<pad>", "</s>", "<unk>", *sorted(set(words) - {"?"})]
    result = Tokenizer(models.WordLevel({token: i for i, token in enumerate(tokens)}, "<unk>"))
    result.pre_tokenizer = pre_tokenizers.Whitespace()
    result.add_tokens([clean(stretch) for stretch in stretches if stretch])
    return result
