"""The benchmark's simulations, on few enough trials to run with every change."""

import runpy
from pathlib import Path

import pytest

SIMULATIONS = runpy.run_path(str(Path(__file__).parents[2] / "benchmarks" / "simulations.py"))["SIMULATIONS"]
WITH_TARGETS = [simulation for simulation in SIMULATIONS if simulation.at_least or simulation.at_most]


@pytest.mark.parametrize("simulation", WITH_TARGETS, ids=lambda simulation: simulation.name)
def test_the_target_is_met_within_sampling_error(simulation):
    trials, target = min(250, simulation.trials // 16), simulation.at_least or simulation.at_most
    assert simulation.meets(simulation.figure(trials), slack=2 * (target * (1 - target) / trials) ** 0.5)
