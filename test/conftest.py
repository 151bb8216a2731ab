import gc
import os
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings

from dreamzero_ros.nodes.common.isolation import isolate

isolate()  # Before any test imports rclpy, which chooses the middleware.
# The two workers must draw different domains, because no namespace keeps /clock apart.
_WORKER = int(os.environ.get("PYTEST_XDIST_WORKER", "gw0").removeprefix("gw"))
while int(os.environ["ROS_DOMAIN_ID"]) % 2 != _WORKER % 2:
    isolate()

settings.register_profile(
    "seeded",
    derandomize=True,
    deadline=None,
    database=None,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")

_DDS_WITH_A_MODEL = {
    "test_demo_over_dds.py",
    "test_failed_preparation.py",
    "test_first_messages.py",
    "test_latency_over_dds.py",
    "test_markers_over_dds.py",
    "test_own_robot.py",
    "test_policy_node.py",
    "test_poses_over_dds.py",
    "test_recording_over_dds.py",
    "test_server_over_dds.py",
    "test_stops_over_dds.py",
    "test_takeover_over_dds.py",
    "test_trials_over_dds.py",
}
"""Each of these files needs more than a core, so one worker runs them all, one after another."""


def pytest_collection_modifyitems(items):
    """Put the long files first, so that the workers end together on the short ones."""
    heavy = {item.path for item in items if item.get_closest_marker("heavy")}

    def length(item):
        path = item.path
        return path.name in _DDS_WITH_A_MODEL, path.parent.name == "dds", path in heavy

    items.sort(key=length, reverse=True)


@pytest.hookimpl(optionalhook=True)
def pytest_xdist_make_scheduler(config, log):
    from xdist.scheduler import LoadFileScheduling

    class Scheduling(LoadFileScheduling):
        """Hands out whole files, and those that run a model over DDS as one."""

        def _split_scope(self, nodeid):
            file = super()._split_scope(nodeid)
            return "DDS with a model" if Path(file).name in _DDS_WITH_A_MODEL else file

    return Scheduling(config, log) if config.getoption("dist") == "loadfile" else None


@pytest.fixture(scope="session")
def pipeline():
    from support.reference import load_pipeline

    return load_pipeline()


@pytest.fixture(scope="session")
def policy(pipeline):
    from dreamzero_ros import Policy

    return Policy(pipeline)


@pytest.fixture(scope="module", autouse=True)
def quick_collections():
    """Keep the libraries' objects out of garbage collections, which would take half a second."""
    gc.collect()
    gc.freeze()


@pytest.fixture(autouse=True)
def unchanged_scheduling():
    """Fail a test that leaves this process with real-time priority, as SVT-AV1 does for root.

    All later tests and their processes would inherit it, and starve the other worker's nodes.
    """
    scheduler = os.sched_getscheduler(0)
    priority = os.sched_getparam(0)
    yield
    if os.sched_getscheduler(0) != scheduler:
        os.sched_setscheduler(0, scheduler, priority)
        pytest.fail("the test changed the scheduling policy of its process")
