"""What must hold for every count that `episode` makes."""

from typing import Any

MOST_SYNCS = 25
MOST_RESTART_BYTES = 5.6e9
UNCOUNTED_BYTES = 1 << 30
"""The estimate must leave this beyond the allocator's peak, for what the null GPU cannot show."""


def violations(counted: dict[str, Any]) -> list[str]:
    chunks = [*counted["windows"], *counted["new_instructions"]]
    restart, plan = counted["windows"][4], counted["plan"]
    replayed = all(chunk["replays"] for chunk in chunks)
    checks = {
        "two windows ran": [c["position"] for c in counted["windows"]] == [1, 3, 5, 7] * 2,
        "few syncs": max(chunk["syncs"] for chunk in chunks) <= MOST_SYNCS,
        "no CUDA linalg": not any(chunk["linalg_calls"] for chunk in chunks),
        "only pinned copies": not any(chunk["pageable_bytes"] for chunk in chunks),
        "a restart copies little": restart["pinned_bytes"] <= MOST_RESTART_BYTES,
        "graphs are replayed": replayed == (plan["compile"] == "graphs"),
        "no scalar int8 kernel": not counted["scalar_int8"],
        "no compilation after the warm-up": not counted["late_compilations"],
        "no graph recorded after the warm-up": not counted["late_recordings"],
        "no cuDNN plan after the warm-up": not counted["late_plans"],
        "no unfused attention": not counted["math_attentions"],
        "the estimate is above the peak": counted["peak_bytes"] + UNCOUNTED_BYTES <= plan["needed"],
        "video is decoded or refused": counted["video"] in ("8 images", "refused"),
    }
    return [f"not so: {name}" for name, holds in checks.items() if not holds]
