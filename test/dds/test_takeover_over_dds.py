"""A scripted operator, with `dreamzero sim`, both nodes and `dreamzero trials` as processes."""

import json
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import pytest

pytest.importorskip("rclpy", reason="ROS 2 is not installed")

from dreamzero_ros.msg import ActionChunk, Surprise

from dreamzero_ros import demo
from dreamzero_ros.nodes.common.processes import end_process
from dreamzero_ros.schema.time import stamp_of
from dreamzero_ros.sim.scene import Scene
from support.exports import Exported
from support.operator_node import TAKEOVER, OperatorNode
from support.recordings import assert_replays, open_recording
from support.reference import assert_close
from support.robots import profile_text
from support.ros import MotionWorld

ABOVE_RED = [-1.42, 2.1, 0.02]
"""Over the red block of the simulator's first scene."""
PLAN = """\
version: 1
instructions: [touch the red block]
trials: 1
motion_limit: {seconds}
variants:
  {variant}
"""


@contextmanager
def operated_demo(record, demonstrate=False, **settings):
    with MotionWorld() as world:
        robot = world.folder / "robot.yaml"
        # Four processes share the cores with another test's.
        timeouts = {"sensing": 5, "joint_states": 2, "policy": 3, "chunk": 120, "operator": 1}
        robot.write_text(profile_text("demo", timeouts=timeouts, takeover=TAKEOVER))
        both = {"robot": robot, "demonstrate": demonstrate}
        world.start_simulator(robot)
        world.start("motion-node", simulated=True, **both)
        world.policy = world.start("policy-node", record=record, **both, **settings)
        operator = OperatorNode(world)
        world.wait(lambda: world.diagnostic("dreamzero") == "waiting for an instruction", 120)
        yield world, operator


def start_trials(world, folder, seconds, variant="blind: {black_views: all, speed_scale: 0.5}"):
    folder.mkdir()
    (folder / "plan.yaml").write_text(PLAN.format(seconds=seconds, variant=variant))
    arguments = folder / "plan.yaml", "--namespace", world.namespace, "--unattended"
    return world.start_command("trials", *arguments)


def last_attempt(world, trials, folder):
    world.wait(lambda: trials.poll() is not None, 120, every=0.1)
    assert trials.returncode == 0, world.log
    return json.loads((folder / "plan_results/results.json").read_text())["attempts"][-1]


def test_an_operator_rescues_a_blind_policy_and_the_export_says_who_drove(tmp_path):
    runs = tmp_path / "runs"
    assert Scene.random(1).touched(np.add(ABOVE_RED, [0, 0, 0.1])) == "red"
    with operated_demo(runs, checkpoint=demo.CHECKPOINT, steps="mask4") as (world, operator):
        chunks = world.listen(ActionChunk, "dreamzero/action_chunk")

        def runs_chunk(sequence):
            status = world.statuses[-1]
            return (status.reason, status.sequence) == ("moving", sequence) and status.row > 3

        surprises = world.listen(Surprise, "dreamzero/surprise")
        alone = last_attempt(world, start_trials(world, tmp_path / "a", 3.8), tmp_path / "a")
        assert (alone["verdict"], alone["ended_by"]) == ("failure", "the motion limit")
        assert 3.8 <= alone["motion_seconds"] < alone["seconds"]
        assert (surprises[0].episode_id, surprises[0].sequence) == (alone["episode_id"], 0)

        trials = start_trials(world, tmp_path / "b", 60)
        world.wait(
            lambda: world.statuses[-1].reason == "moving" and world.statuses[-1].row > 5, 120
        )
        operator.take_over()
        operator.lead_to(ABOVE_RED, 3)
        released = world.now()
        operator.pressed = False
        world.wait(lambda: stamp_of(chunks[-1].header.stamp) > released)
        assert chunks[-1].restarted
        assert_close(chunks[-1].anchor, ABOVE_RED, 0.01)
        world.wait(lambda: runs_chunk(chunks[-1].sequence))
        operator.take_over()
        operator.lead_to(np.add(ABOVE_RED, [0, 0, 0.1]), 1)
        rescued = last_attempt(world, trials, tmp_path / "b")
        assert (rescued["verdict"], rescued["takeovers"]) == ("success", 2)
        assert "0 of 1" in world.log
        end_process(world.policy)

    exported = Exported(tmp_path, runs, "--max-gap", 2)
    (origin,) = exported.origins
    assert (origin["variant"], len(origin["interventions"])) == ("blind", 2)
    (episode,) = exported.episodes
    actions = np.array(episode["action"])
    assert_close(actions[origin["interventions"][0][1] - 1], ABOVE_RED, 0.02)
    assert (episode["intervention"][0], episode["intervention"][-1]) == (False, True)
    with open_recording(runs) as recorded:
        first = recorded.trials[0].chunks[0]
        assert first.surprise == surprises[0].surprise
        assert not np.any(first.received())
    assert_replays(runs, tmp_path)


def test_a_demonstration_is_recorded_with_no_model(tmp_path):
    with operated_demo(tmp_path / "runs", demonstrate=True, fresh=True) as (world, operator):
        trials = start_trials(world, tmp_path / "a", 1, "by hand:")
        world.wait(lambda: world.diagnostic("dreamzero") == "waiting for the operator", 120)
        operator.take_over()
        operator.lead_to(ABOVE_RED, 3.5)
        operator.lead_to(np.add(ABOVE_RED, [0, 0, 0.1]), 1)
        assert last_attempt(world, trials, tmp_path / "a")["verdict"] == "success"
        assert "libtorch" not in Path(f"/proc/{world.policy.pid}/maps").read_text()
        end_process(world.policy)
    (episode,) = Exported(tmp_path, tmp_path / "runs", "--max-gap", 2).episodes
    assert set(episode["annotation.task"]) == {"touch the red block"}
    assert all(episode["intervention"])
    assert_close(episode["action"][-1][:2], ABOVE_RED[:2], 0.01)
