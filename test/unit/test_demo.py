"""The trained checkpoint does its task, in simulated time."""

import numpy as np
import pytest

from dreamzero_ros import DreamZeroError, demo
from dreamzero_ros.engine.factory import LocalModel
from dreamzero_ros.schema.options import ModelOptions
from dreamzero_ros.sim.scene import COLOURS, Scene
from support.closed_loop import run_episode


@pytest.fixture(scope="module")
def engine():
    return LocalModel(ModelOptions(checkpoint=demo.CHECKPOINT, device="cpu")).open()


def test_blocks_circle_at_their_speed_and_only_if_they_are_told_to():
    scene = Scene.random(3, speed=0.02)
    steps = np.linalg.norm(scene.after(4.1).blocks - scene.after(4).blocks, axis=1)
    assert steps == pytest.approx([0.002] * 3, rel=1e-3)
    assert scene.after(2).after(2).blocks == pytest.approx(scene.after(4).blocks)
    assert (Scene.random(3).after(9).blocks == scene.blocks).all()
    with pytest.raises(DreamZeroError, match=r"give 0 to 0\.2 metres"):
        Scene.random(3, speed=float("nan"))


@pytest.mark.heavy
def test_an_episode_ends_at_its_deadline(engine):
    task = Scene.random(0, speed=0.02), "touch the red block"
    outcome = run_episode(engine, *task, "stop_and_go", 0.6, deadline=1)
    assert (outcome.touched, outcome.seconds, outcome.chunks) == (None, 1, 1)


def test_the_checkpoint_is_small_and_moves_no_hardware(engine):
    assert sum(path.stat().st_size for path in demo.CHECKPOINT.rglob("*")) < 8_000_000
    assert not engine.embodiment.hardware_allowed


@pytest.mark.heavy
@pytest.mark.parametrize(
    ("colour", "mode"), zip(COLOURS, ["stop_and_go", "continuous", "continuous"], strict=True)
)
def test_the_instruction_chooses_the_block(engine, colour, mode):
    outcome = run_episode(engine, Scene.random(0), f"Please go to the {colour} cube.", mode, 0.3)
    assert (outcome.touched, outcome.fault) == (colour, "")
    assert outcome.chunks > 1
