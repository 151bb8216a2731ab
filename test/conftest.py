import pytest
from hypothesis import HealthCheck, settings

from dreamzero_ros.nodes.support.isolation import isolate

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
def policy():
    from dreamzero_ros import Policy
    from support.reference import RANDOM_CHECKPOINT

    return Policy.from_pretrained(RANDOM_CHECKPOINT, "cpu")
