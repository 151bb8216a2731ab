"""How closely the arm repeats a demonstration that an ideal policy sends as chunks."""

import argparse
from pathlib import Path

import numpy as np

from dreamzero_ros.schema.options import MODES
from dreamzero_ros.schema.time import SECOND, nanoseconds
from dreamzero_ros.sim.arm import SimulatedArm
from support.recorded_motion import (
    HORIZON,
    JOINTS,
    RATE,
    Demonstration,
    Result,
    fit_lag,
    summarize,
    through_motion,
)
from support.rig import START, TICK

LATENCIES = (0.1, 0.3, 0.6, 1.5, 3.0)

_FORMATS = {
    "distance": ".3f",
    "worst_joint": ".3f",
    "duration": ".2f",
    "stalled": ".1f",
    "acceleration": ".1f",
}


def as_they_come(demonstration: Demonstration, controller: str, latency: float) -> Result:
    """The baseline: each chunk goes to the controller on arrival, as bare positions."""
    names = list(map(str, range(JOINTS)))
    now = START
    arm = SimulatedArm(names, demonstration.measured[0, :JOINTS], now, controller)
    log = []
    setpoints = []
    progress = 0.0
    period = nanoseconds(max(HORIZON / RATE, latency))
    origin = -HORIZON
    began = None
    observed = START - period
    pending = []
    while progress < demonstration.rows:
        if now - observed >= period:
            observed = now
            pending.append(now + nanoseconds(latency))
        if pending and now >= pending[0]:
            origin += HORIZON
            began = now
            del pending[0]
            rows = demonstration.chunk(origin)[:, :JOINTS]
            arm.receive(names, 0, (1 + np.arange(HORIZON)) / RATE, rows, None, now)
        setpoints.append(arm.setpoint(now + np.arange(10) * (TICK // 10)))
        now += TICK
        arm.advance(now)
        if began is not None:
            progress = origin + min((now - began) / SECOND * RATE, HORIZON)
        log.append(np.append(progress, arm.position))
    return summarize(demonstration, log, setpoints, 0)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("bags", nargs="+", type=Path, help="with /joint_commands and /joint_states")
    demonstrations = [Demonstration.read(path) for path in parser.parse_args().bags]
    print("The best lag is {:.3f} s, and leaves {:.4f} rad RMS.\n".format(*fit_lag(demonstrations)))
    columns = [
        "Controller",
        "Latency",
        "Execution",
        *(k.replace("_", " ").capitalize() for k in _FORMATS),
    ]
    print(f"| {' | '.join(columns)} |\n{'|---' * len(columns)}|")
    for controller in ("soft", "stiff"):
        for latency in LATENCIES:
            rows = {
                m: [through_motion(r, controller, m, latency) for r in demonstrations]
                for m in MODES
            }
            rows["as they come"] = [as_they_come(r, controller, latency) for r in demonstrations]
            for name, results in rows.items():
                cells = [
                    " / ".join(format(getattr(r, k), f) for r in results)
                    for k, f in _FORMATS.items()
                ]
                print(f"| {controller} | {latency:g} | {name} | {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main()
