"""How the model is held and run. Only quantization changes its results."""

from dataclasses import dataclass

from dreamzero_ros.schema.errors import DreamZeroError, check_choice, listing

COMPILE_MODES = ("auto", "none", "blocks", "graphs")
ATTENTION_KERNELS = ("auto", "flash", "cudnn", "efficient", "math", "sage")
WEIGHT_FORMATS = ("int8", "fp8", "w8a8", "nvfp4")

_SAVINGS = ("offload", *WEIGHT_FORMATS, "cache8")


@dataclass(frozen=True)
class MemoryPlan:
    """Which ways of saving GPU memory are in use."""

    offload: bool = False
    """Whether weights that are seldom needed stay in host memory."""
    weights: str | None = None
    """One of `WEIGHT_FORMATS`, for the blocks' matrices. All but int8 round activations too."""
    cache8: bool = False
    """Whether the KV cache is in int8."""

    @classmethod
    def parse(cls, text: str) -> "MemoryPlan":
        """Read the `memory` option, such as resident or offload+int8+cache8."""
        parts = set() if text == "resident" else set(text.split("+"))
        formats = parts & set(WEIGHT_FORMATS)
        if not parts <= set(_SAVINGS) or len(formats) > 1:
            raise DreamZeroError(
                f"memory is {text!r}; give auto, resident, or some of {listing(_SAVINGS)} "
                "joined by +. Of any two formats for the weights, give one but not both"
            )
        return cls("offload" in parts, next(iter(formats), None), "cache8" in parts)

    @property
    def lossy(self) -> bool:
        """Whether it rounds anything, and so changes the actions."""
        return self.weights is not None or self.cache8

    def __str__(self) -> str:
        parts = (
            "offload" if self.offload else None,
            self.weights,
            "cache8" if self.cache8 else None,
        )
        return "+".join(filter(None, parts)) or "resident"


@dataclass(frozen=True)
class PlanSummary:
    """How a model is held and run, as status, recordings and results name it."""

    name: str = "unknown"
    """Such as `resident, exact` or `offload+fp8, quantized`. Not every server tells."""
    exact: bool = False
    """Whether it is known that nothing is quantized."""

    def check_lossless(self) -> None:
        """Refuse `quality: lossless` unless this plan can give it."""
        if not self.exact:
            raise not_lossless(f"the loaded plan is {self.name}")


def not_lossless(cause: str) -> DreamZeroError:
    return DreamZeroError(
        f"quality: lossless cannot run, because {cause}; set quality to auto, which takes the "
        "same steps and may quantize"
    )


@dataclass(frozen=True)
class Runtime:
    """How the user wants the model run. `runtime.planning` settles what is left at auto."""

    memory: str = "auto"
    compile: str = "auto"
    attention: str = "auto"
    realtime: bool = False
    """Whether auto means the fastest that the card has, and not the least lossy that fits."""
    lossless: bool = False
    """Whether nothing may be quantized, so that a card which is too small is refused."""

    def __post_init__(self) -> None:
        quantized = self.memory != "auto" and MemoryPlan.parse(self.memory).lossy
        if self.lossless and quantized:
            raise not_lossless(f"memory: {self.memory} quantizes")
        if self.lossless and self.attention == "sage":
            raise not_lossless("attention: sage has 8 bits")
        check_choice("compile", self.compile, COMPILE_MODES)
        check_choice("attention", self.attention, ATTENTION_KERNELS)
