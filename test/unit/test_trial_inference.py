"""By simulation, the intervals cover and the statement of power is right."""

import re

import numpy as np
import pytest

from dreamzero_ros.trials.inference import difference_of_shares, power
from dreamzero_ros.trials.plan import TrialPlan
from dreamzero_ros.trials.results import Attempt, Results
from dreamzero_ros.trials.statistics import comparisons
from dreamzero_ros.trials.tables import outlook
from support.simulated_trials import coverage_of_scores, coverage_of_shares, share_found


def plan_of(scenes, variants="ab"):
    named = {name: {} for name in variants}
    return TrialPlan(version=1, instructions=["wave"], trials=scenes, time_limit=9, variants=named)


@pytest.mark.heavy
@pytest.mark.parametrize("coverage", [coverage_of_shares, coverage_of_scores])
@pytest.mark.parametrize(
    "case", [(5, 0.1, 0.95, 0), (10, 0.5, 0.8, 0), (10, 0.95, 0.95, 0.8), (20, 0.3, 0.5, 0.8)]
)
def test_an_interval_covers_the_truth_19_times_in_20(coverage, case):
    assert coverage(np.random.default_rng(0), 600, *case) >= 0.95


def test_an_interval_leaves_out_zero_exactly_when_the_test_finds_a_difference():
    for wins, losses in [(0, 0), (5, 0), (6, 0), (8, 1), (7, 1), (9, 2), (2, 10), (6, 6)]:
        own = difference_of_shares(wins, losses, 12)
        assert -1 <= own.low <= own.mean <= own.high <= 1
        assert (own.low > 0 or own.high < 0) == (own.p_value < 0.05)


@pytest.mark.heavy
@pytest.mark.parametrize(("scenes", "chance"), [(10, 0.09), (20, 0.37), (50, 0.84)])
def test_the_power_is_what_simulation_finds(scenes, chance):
    assert power(scenes, 0.5, 0.8) == pytest.approx(chance, abs=0.01)
    found = share_found(np.random.default_rng(0), 4000, scenes, 0.5, 0.8)
    assert found == pytest.approx(chance, abs=0.02)


@pytest.mark.heavy
def test_the_table_finds_the_stated_difference_four_times_in_five_among_three_variants():
    plan = plan_of(20, "abc")
    low, high = re.search(r"as from (\d+) % to (\d+) %", outlook(plan)).groups()
    rates = {"a": int(low) / 100, "b": int(high) / 100, "c": int(low) / 100}
    generator = np.random.default_rng(0)
    results = Results.begin(plan)
    found = []
    for _ in range(120):
        verdicts = (
            "success" if generator.random() < rates[t.variant] else "failure" for t in results.order
        )
        results.attempts = [
            Attempt(trial=n, began="", verdict=v) for n, v in enumerate(verdicts, 1)
        ]
        found.append(comparisons(results)["b"].beyond_chance)
    assert np.mean(found) == pytest.approx(0.8, abs=0.08)


def test_a_plan_says_what_it_could_find():
    assert "cannot find any difference" in outlook(plan_of(5))
    assert "chance of 9 %; four times in five takes 46 scenes" in outlook(plan_of(10))
    assert outlook(plan_of(50)).endswith("chance of 84 %.")
    assert outlook(plan_of(10, "a")) == ""
