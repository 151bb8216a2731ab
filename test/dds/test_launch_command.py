"""`ros2 launch` as a user types it. It needs a sourced colcon build."""

import shutil
import signal
import subprocess

import pytest

pytest.importorskip("launch_ros", reason="ROS 2's launch packages are not installed")
if not shutil.which("ros2"):
    pytest.skip("the ros2 command is not installed", allow_module_level=True)

import numpy as np
from dreamzero_ros.msg import ActionChunk

from dreamzero_ros.cli import main
from support.recordings import generated, write
from support.reference import CHECKPOINTS, assert_close, needs_shared
from support.ros import World

LAUNCH = ["ros2", "launch", "dreamzero_ros"]


@pytest.mark.parametrize(
    ("file", "argument", "words"),
    [
        ("policy.launch.py", "guidence:=1", "did you mean guidance"),
        ("policy.launch.py", "guidance:=high", "give a number from 0 to 100"),
        ("demo.launch.py", "instructions:=wave", "did you mean instruction"),
    ],
)
def test_a_bad_argument_starts_nothing(file, argument, words):
    run = subprocess.run([*LAUNCH, file, argument], capture_output=True, text=True, timeout=120)
    assert run.returncode == 1
    assert words in run.stdout + run.stderr
    assert "process started" not in run.stdout


@needs_shared
def test_an_adapter_on_its_base_gives_the_chunk_of_its_replay():
    model = {"checkpoint": CHECKPOINTS / "droid-tiny-lora", "base": CHECKPOINTS / "wan-base-tiny"}
    messages = generated(3)
    with World() as world, (world.folder / "log").open("w") as log:
        bag = write(world.folder / "bag", messages)
        out = world.folder / "out.npz"
        flags = [f"--{name}={value}" for name, value in model.items()]
        assert main(["replay", str(bag), *flags, f"--out={out}"]) == 0
        arguments = [f"{n}:={v}" for n, v in (model | {"namespace": world.namespace}).items()]
        chunks = world.listen(ActionChunk, "dreamzero/action_chunk")
        command = [*LAUNCH, "policy.launch.py", *arguments, "--noninteractive"]
        with subprocess.Popen(command, stdout=log, stderr=log) as launch:
            try:
                world.advertise(messages)
                world.play(messages)
                world.wait(lambda: chunks, 120)
            finally:
                launch.send_signal(signal.SIGINT)
        assert_close(np.reshape(chunks[0].absolute, (24, 8)), np.load(out)["absolute"][0], 1e-4)
        assert all("]: " in line for line in world.log.splitlines()), world.log
