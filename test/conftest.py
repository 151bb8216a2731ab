import os

import pytest
from hypothesis import HealthCheck, settings

from dreamzero_ros.nodes.common.isolation import isolate

isolate()  # Before any test imports rclpy, which chooses the middleware.

settings.register_profile(
    "seeded",
    derandomize=True,
    deadline=None,
    database=None,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")


@pytest.fixture(scope="session")
def pipeline():
    from support.reference import load_pipeline

    return load_pipeline()


@pytest.fixture(scope="session")
def policy(pipeline):
    from dreamzero_ros import Policy

    return Policy(pipeline)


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
