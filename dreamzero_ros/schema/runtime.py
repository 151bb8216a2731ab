"""How the model is held and run. Only quantization changes its results."""

from dataclasses import dataclass

from dreamzero_ros.schema.errors import DreamZeroError, listing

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
class Runtime:
    """How the user wants the model run. `runtime.planning` settles what is left at auto."""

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
