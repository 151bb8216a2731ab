"""Compiled for the CPU, the blocks and the video encoder give the reference's numbers.

The tests share one cache of compiled code, which starts empty.
"""

import os
import subprocess
import sys
from dataclasses import replace

import pytest
import torch

from dreamzero_ros import Sampling
from dreamzero_ros.engine.local import LocalEngine
from dreamzero_ros.policy.session import InferenceSession
from support.reference import (
    PORTABLE,
    Case,
    assert_close,
    load_pipeline,
    needs_shared,
)

pytestmark = pytest.mark.heavy

CASE = Case("mask8", PORTABLE)


@pytest.fixture(scope="module")
def caches(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("XDG_CACHE_HOME", str(folder := tmp_path_factory.mktemp("caches")))
        patch.setenv("TORCHINDUCTOR_CACHE_DIR", "")  # So that what the product sets is undone.
        patch.delenv("TORCHINDUCTOR_CACHE_DIR")
        yield folder


@pytest.fixture(scope="module")
def engine(caches):
    pipeline = load_pipeline(compile="blocks")
    engine = LocalEngine(pipeline, CASE.sampling())
    engine.warm_up()
    return engine


def test_it_keeps_the_goldens_and_compiles_nothing_after_the_warm_up(engine, caches):
    assert any((caches / "dreamzero_ros" / "compiled").iterdir())
    with torch.compiler.set_stance("fail_on_recompile"):
        actions = [chunk.absolute for chunk in CASE.run(engine.session)]
        other = replace(
            CASE.observation(0), instruction="do something that takes many more words to say"
        )
        positions = [engine.infer(other, restart=False).position for _ in range(12)]
    assert_close(actions, CASE.golden["actions"], 1e-4)
    assert positions == [1, 3, 5, 7] * 3


def test_decoupled_noise_compiles_nothing_either(engine, pipeline):
    decoupled = Sampling(video_final_noise=0.8)
    engine.session.reset()
    with torch.compiler.set_stance("fail_on_recompile"):
        chunk = engine.session.step(CASE.observation(0), decoupled)
    assert_close(
        chunk.absolute,
        InferenceSession(pipeline, decoupled).step(CASE.observation(0)).absolute,
        1e-4,
    )


def test_compilation_that_was_asked_for_and_cannot_work_is_an_error(tmp_path):
    command = [sys.executable, "-m", "dreamzero_ros", "bench", "--size", "tiny"]
    broken = {"CXX": "no-such-compiler", "TORCHINDUCTOR_CACHE_DIR": str(tmp_path)}
    run = subprocess.run(
        [*command, "--device", "cpu", "--compile", "blocks"],
        env=os.environ | broken,
        capture_output=True,
        text=True,
    )
    assert run.returncode == 1
    assert "dreamzero: compilation does not work here (No working C++ compiler" in run.stderr


@needs_shared
def test_a_real_recording_over_dds_gives_the_expected_first_chunk(caches):
    """It is here and not in test/dds, so that its node finds the code compiled already."""
    pytest.importorskip("rclpy", reason="ROS 2 is not installed")
    from support.ros import World, blue_block, first_chunks

    checkpoint, messages, expected = blue_block()
    with World() as world:
        world.start("policy-node", checkpoint=checkpoint, device="cpu", compile="blocks")
        chunk = first_chunks(world, messages)[0]
        assert_close(chunk.absolute, expected.ravel(), 1e-4)
        assert "compile blocks" in world.log
        assert "warming up: 4 of 4" in world.log
