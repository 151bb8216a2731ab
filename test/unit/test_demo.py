"""The trained checkpoint does its task, in simulated time."""

import pytest

from dreamzero_ros import demo
from dreamzero_ros.demo.scene import COLOURS, Scene
from dreamzero_ros.engine.choosing import LocalModel
from dreamzero_ros.schema.options import ModelOptions
from support.closed_loop import run_episode


@pytest.fixture(scope="module")
def engine():
    return LocalModel(ModelOptions(checkpoint=demo.CHECKPOINT, device="cpu")).open()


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
