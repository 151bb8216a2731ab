"""How far from its goal a scripted pick and place leaves a block in MuJoCo."""

from support.pick_and_place import TRIALS, run_trial
from support.poses import CONVENTIONS


def main() -> None:
    print("| Trial | Millimetres from the goal, with joints | With poses | With steps |")
    print("|---" * 4 + "|")
    for name, trial in TRIALS.items():
        runs = [run_trial(trial, convention) for convention in (None, *CONVENTIONS.values())]
        faults = [rig.report.reason for _, rig in runs if not rig.supervisor.armed]
        print(f"| {name} |", *(f"{1000 * distance:.1f} |" for distance, _ in runs), *faults)


if __name__ == "__main__":
    main()
