"""How the model is held and run. Only quantization changes its results."""

from dataclasses import dataclass

from dreamzero_ros.schema.errors import DreamZeroError, listing

COMPILE_MODES = ("none", "blocks", "graphs")
ATTENTION_KERNELS = ("auto", "flash", "cudnn", "efficient", "math")

_SAVINGS = ("offload", "fp8", "int8", "cache8")


@dataclass(frozen=True)
class MemoryPlan:
    offload: bool = False
    """Whether weights that are seldom needed stay in host memory."""
    weights: str | None = None
    """fp8 or int8, for the blocks' matrices."""
    cache8: bool = False

    @classmethod
    def parse(cls, text: str) -> "MemoryPlan":
        parts = set() if text == "resident" else set(text.split("+"))
        if not parts <= set(_SAVINGS) or {"fp8", "int8"} <= parts:
            raise DreamZeroError(
                f"memory is {text!r}; give auto, resident, or some of {listing(_SAVINGS)} "
                "joined by +, with fp8 or int8 but not both"
            )
        return cls("offload" in parts, next(iter(parts & {"fp8", "int8"}), None), "cache8" in parts)

    def __str__(self) -> str:
        parts = ("offload" * self.offload, self.weights, "cache8" * self.cache8)
        return "+".join(filter(None, parts)) or "resident"


@dataclass(frozen=True)
class Runtime:
    memory: str = "auto"
    compile: str = "none"
    attention: str = "auto"

    def __post_init__(self) -> None:
        if self.memory != "auto":
            MemoryPlan.parse(self.memory)
        for name, choices in (("compile", COMPILE_MODES), ("attention", ATTENTION_KERNELS)):
            if (value := getattr(self, name)) not in choices:
                raise DreamZeroError(f"{name} is {value!r}; choose one of {listing(choices)}")
