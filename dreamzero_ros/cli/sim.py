"""`dreamzero sim`."""

import argparse
import signal
from contextlib import suppress
from pathlib import Path

from dreamzero_ros import demo
from dreamzero_ros.cli.common import Commands, add_block_speed_option, check_namespace
from dreamzero_ros.schema import DreamZeroError


def add_to(commands: Commands) -> None:
    parser = commands.add_parser("sim", help="simulate a profile's robot, to rehearse without it")
    parser.add_argument("--robot", default="demo", help="a shipped profile's name, or a YAML file")
    parser.add_argument("--urdf", type=Path, help="to publish as its robot_description")
    parser.add_argument("--namespace", default="", help="of the profile's topics")
    add_block_speed_option(parser)
    parser.set_defaults(run=run)


def run(arguments: argparse.Namespace) -> int:
    from dreamzero_ros.nodes.sim.standalone import is_the_demo_arm, simulate
    from dreamzero_ros.robot.profile.loading import load_profile
    from dreamzero_ros.robot.urdf.description import read_urdf
    from dreamzero_ros.sim.scene import Scene

    check_namespace(arguments.namespace)
    profile = load_profile(arguments.robot)
    if not profile.driven_arms:
        raise DreamZeroError("no arm of the profile has an output, so there is nothing to drive")
    if arguments.block_speed and not is_the_demo_arm(profile):
        raise DreamZeroError("only the demo's robot has blocks; leave --block-speed out")
    scene = Scene.random(0, arguments.block_speed)
    path = arguments.urdf or (demo.DESCRIPTION if is_the_demo_arm(profile) else None)
    if path is None and profile.pose_arms:
        raise DreamZeroError("poses need the robot's URDF; give --urdf")
    if path is None and (profile.collisions.required or any(a.is_bounded for a in profile.arms)):
        raise DreamZeroError("the profile's workspace or obstacles need the robot's; give --urdf")

    def on_ready() -> None:
        print(
            f"Simulating {arguments.robot}. Start the nodes with robot:={arguments.robot} "
            "execute:=true simulated:=true. Ctrl-C ends it.",
            flush=True,
        )

    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, signal.default_int_handler)
    with suppress(KeyboardInterrupt):
        urdf = read_urdf(path) if path else ""
        simulate(profile, urdf, scene, arguments.namespace.strip("/"), on_ready)
    return 0
