"""How far from its goal a scripted pick and place leaves a block in MuJoCo."""

from support.pick_and_place import TRIALS, run_trial


def main() -> None:
    print("| Trial | The block's distance from its goal, mm |\n|---|---|")
    for name, trial in TRIALS.items():
        distance, rig = run_trial(trial)
        fault = "" if rig.supervisor.armed else rig.report.reason
        print(f"| {name} | {1000 * distance:.1f} |", fault)


if __name__ == "__main__":
    main()
