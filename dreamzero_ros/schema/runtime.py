"""How the model is held and run. Only quantization changes its results."""

from dataclasses import dataclass

from dreamzero_ros.schema.errors import DreamZeroError, listing

COMPILE_MODES = ("auto", "none", "blocks", "graphs")
ATTENTION_KERNELS = ("auto", "flash", "cudnn", "efficient", "math", "sage")
WEIGHT_FORMATS = ("int8", "fp8", "w8a8", "nvfp4")

_SAVINGS = ("offload", *WEIGHT_FORMATS, "cache8")


@dataclass(frozen=True)
class MemoryPlan:
    offload: bool = False
    """Whether weights that are seldom needed stay in host memory."""
    weights: str | None = None
    """One of `WEIGHT_FORMATS`, for the blocks' matrices. All but int8 round activations too."""
    cache8: bool = False

    @classmethod
    def parse(cls, text: str) -> "MemoryPlan":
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
        return self.weights is not None or self.cache8

    def __str__(self) -> str:
        parts = ("offload" * self.offload, self.weights, "cache8" * self.cache8)
        return "+".join(filter(None, parts)) or "resident"


@dataclass(frozen=True)
class Runtime:
    """What the user asked for. `runtime.planning` settles what is left at auto."""

    memory: str = "auto"
    compile: str = "auto"
    attention: str = "auto"
    realtime: bool = False
    """Whether auto means the fastest that the card has, and not the least lossy that fits."""

    def __post_init__(self) -> None:
        if self.memory != "auto":
            MemoryPlan.parse(self.memory)
        for name, choices in (("compile", COMPILE_MODES), ("attention", ATTENTION_KERNELS)):
            if (value := getattr(self, name)) not in choices:
                raise DreamZeroError(f"{name} is {value!r}; choose one of {listing(choices)}")
