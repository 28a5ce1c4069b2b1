"""Compares dptui's PLD accountant with dp-accounting's, in one process.

With `--opake-python`, DP-SGD is also compared with opake-accounting in that interpreter. Run as
`python -m benchmarks.accounting`. Every trial samples new parameters, so neither library gets cache
hits. A ratio is the median, over the trials, of peer CPU time / dptui CPU time.
"""

import argparse
import json
import math
import random
import statistics
import subprocess
import time
from collections.abc import Callable, Iterable
from fractions import Fraction
from functools import partial
from subprocess import PIPE
from typing import NamedTuple

import dp_accounting as peer
from dp_accounting.pld import PLDAccountant

import dptui
from dptui.accounting.balance import Balance
from dptui.accounting.capacity import count_extra_releases
from dptui.model.budget import Budget
from dptui.model.dataset import Dataset
from dptui.model.release import PLANNED, read_release
from dptui.model.session import Session
from dptui.planning.calibrator.request import parse_calibration_request
from dptui.planning.calibrator.solve import solve_calibration

DEFAULT_GRID = 1e-4
GRIDS = (1e-1, 5e-2, 2e-2, 1e-2, 5e-3, 2e-3, 1e-3, 5e-4, 2e-4, DEFAULT_GRID, 5e-5, 2e-5)
TOLERANCE = 1e-3
DELTA = 1e-6


class Trial(NamedTuple):
    """One computation in both libraries. `run_peer` takes the discretization interval."""

    run_dptui: Callable[[], float]
    run_peer: Callable[[float], float | TimedResult]
    select_tighter: Callable[[float, float], float] = min


def sample_uniform(rng: random.Random, low: float, high: float) -> float:
    """Sample uniformly from `[low, high]` and round to five significant digits."""
    return float(f"{rng.uniform(low, high):.5g}")


def build_plan_session(rows: Iterable[dict[str, object]], epsilon: float = 1000) -> Session:
    budget = Budget(Fraction(str(epsilon)), delta=Fraction(str(DELTA)), accounting="fixed-plan")
    common = {"name": "release", "status": PLANNED}
    texts = ({key: str(value) for key, value in (common | row).items()} for row in rows)
    return Session(budget).with_releases(map(read_release, texts))


def compute_peer_epsilon(event: peer.DpEvent, grid: float) -> float:
    return float(create_peer_accountant(grid).compose(event).get_epsilon(DELTA))


def create_peer_accountant(grid: float) -> PLDAccountant:
    return PLDAccountant(value_discretization_interval=grid)


def build_plan_trial(rows: Iterable[dict[str, object]], event: peer.DpEvent) -> Trial:
    return Trial(
        partial(dptui.tight_epsilon, build_plan_session(rows)), partial(compute_peer_epsilon, event)
    )


def build_laplace_event(scale: float, count: int) -> peer.DpEvent:
    return peer.SelfComposedDpEvent(peer.LaplaceDpEvent(scale), count)


def build_training_event(multiplier: float, rate: float, steps: int) -> peer.DpEvent:
    step = peer.PoissonSampledDpEvent(rate, peer.GaussianDpEvent(multiplier))
    return peer.SelfComposedDpEvent(step, steps)


def build_homogeneous_trial(rng: random.Random) -> Trial:
    scale = sample_uniform(rng, 40, 60)
    row = {"mechanism": "laplace", "scale": scale, "count": 1000}
    return build_plan_trial([row], build_laplace_event(scale, 1000))


def build_heterogeneous_trial(count: int, rng: random.Random) -> Trial:
    scales = [sample_uniform(rng, 10, 100) for _ in range(count // 2)]
    sigmas = [sample_uniform(rng, 20, 100) for _ in range(count // 2)]
    rows: list[dict[str, object]] = [{"mechanism": "laplace", "scale": scale} for scale in scales]
    rows += [{"mechanism": "gaussian", "sigma": sigma} for sigma in sigmas]
    events = [*map(peer.LaplaceDpEvent, scales), *map(peer.GaussianDpEvent, sigmas)]
    return build_plan_trial(rows, peer.ComposedDpEvent(events))


def build_training_row(multiplier: float, rate: float, steps: int) -> dict[str, object]:
    run = {"noise_multiplier": multiplier, "sampling_rate": rate, "steps": steps}
    return {"mechanism": "dp-sgd", "batches": "poisson", **run}


def build_training_trial(multiplier: float, rate: float, steps: int, rng: random.Random) -> Trial:
    multiplier, rate = (
        sample_uniform(rng, 0.95 * nominal, 1.05 * nominal) for nominal in (multiplier, rate)
    )
    return build_plan_trial(
        [build_training_row(multiplier, rate, steps)], build_training_event(multiplier, rate, steps)
    )


def build_calibration_trial(rng: random.Random) -> Trial:
    epsilon, rate, steps = sample_uniform(rng, 2.5, 3.5), sample_uniform(rng, 0.004, 0.0045), 14_000
    inputs = {"mechanism": "dp-sgd", "batches": "poisson", "epsilon": epsilon, "delta": DELTA}
    inputs |= {"sampling_rate": rate, "steps": steps}
    request = parse_calibration_request(
        {key: str(value) for key, value in inputs.items()}, Dataset()
    )

    def run_peer(grid: float) -> float:
        event = partial(build_training_event, rate=rate, steps=steps)
        accountant = partial(create_peer_accountant, grid)
        # The same 0.01% tolerance as dptui; the peer's default of 1e-6 is slower.
        return float(
            peer.calibrate_dp_mechanism(accountant, event, epsilon, DELTA, tol=1e-4),
        )

    return Trial(
        lambda: float(solve_calibration(request).query_mechanism.noise_multiplier or 0), run_peer
    )


def build_max_count_trial(rng: random.Random) -> Trial:
    epsilon, scale, planned_count = sample_uniform(rng, 2.5, 3.5), sample_uniform(rng, 40, 60), 100
    session = build_plan_session(
        [{"mechanism": "laplace", "scale": scale, "count": planned_count}], epsilon
    )

    def run_peer(grid: float) -> float:
        accountant, event = (
            partial(create_peer_accountant, grid),
            partial(build_laplace_event, scale),
        )
        bracket = peer.LowerEndpointAndGuess(planned_count, 2 * planned_count)
        return int(
            peer.calibrate_dp_mechanism(accountant, event, epsilon, DELTA, bracket, discrete=True)
        )

    def run_dptui() -> float:
        return planned_count + (count_extra_releases(Balance(session), session.latest_release) or 0)

    return Trial(run_dptui, run_peer, select_tighter=max)


def build_opake_trial(
    worker: subprocess.Popen[str], multiplier: float, rate: float, steps: int, rng: random.Random
) -> Trial:
    multiplier, rate = (
        sample_uniform(rng, 0.95 * nominal, 1.05 * nominal) for nominal in (multiplier, rate)
    )

    def query_worker(grid: float) -> TimedResult:
        print(json.dumps([multiplier, rate, steps, DELTA, grid]), file=worker.stdin, flush=True)
        return TimedResult(*json.loads(worker.stdout.readline()))

    session = build_plan_session([build_training_row(multiplier, rate, steps)])
    return Trial(partial(dptui.tight_epsilon, session), query_worker)


WORKLOADS: dict[str, Callable[[random.Random], Trial]] = {
    "1,000 equal Laplace: ε": build_homogeneous_trial,
    "100 unequal Laplace, Gaussian: ε": partial(build_heterogeneous_trial, 100),
    "1,000 unequal Laplace, Gaussian: ε": partial(build_heterogeneous_trial, 1000),
    "DP-SGD, 14,000 steps: ε": partial(build_training_trial, 1.1, 256 / 60_000, 14_000),
    "DP-SGD, 2,500 steps: ε": partial(build_training_trial, 1.5, 0.01, 2_500),
    "Calibrating DP-SGD: noise": build_calibration_trial,
    "The most releases that fit": build_max_count_trial,
}
OPAKE_RUNS = {
    "DP-SGD, 14,000 steps: ε": (1.1, 256 / 60_000, 14_000),
    "DP-SGD, 2,500 steps: ε": (1.5, 0.01, 2_500),
}


class TimedResult(NamedTuple):
    value: float
    seconds: float


def measure_cpu_time(function: Callable[[], float | TimedResult]) -> TimedResult:
    """Time `function`, unless it runs in another process and returns its own CPU time."""
    start = time.thread_time()  # excludes busy-waiting BLAS threads
    result = function()
    return (
        result
        if isinstance(result, TimedResult)
        else TimedResult(result, time.thread_time() - start)
    )


def find_coarsest_grid(trial: Trial, best_value: float) -> float:
    """Return the peer's coarsest grid within `TOLERANCE` of `best_value`, or else the finest."""
    for grid in GRIDS:
        try:
            if math.isclose(
                measure_cpu_time(partial(trial.run_peer, grid)).value, best_value, rel_tol=TOLERANCE
            ):
                return grid
        except ValueError:  # the peer's search can fail on a coarse grid
            continue
    return GRIDS[-1]


def measure_workload(name: str, trials: list[Trial]) -> tuple[float, float]:
    """Print one table row, and return the ratios at the default and at the coarsest grid.

    The printed values are those of the first trial.
    """
    dptui_runs = [measure_cpu_time(trial.run_dptui) for trial in trials]
    peer_runs = [measure_cpu_time(partial(trial.run_peer, DEFAULT_GRID)) for trial in trials]
    grid = find_coarsest_grid(
        trials[0], trials[0].select_tighter(dptui_runs[0].value, peer_runs[0].value)
    )
    coarse_runs = [measure_cpu_time(partial(trial.run_peer, grid)) for trial in trials]

    def compute_ratio(runs: list[TimedResult]) -> float:
        return statistics.median(
            b.seconds / a.seconds for a, b in zip(dptui_runs, runs, strict=True)
        )

    def format_cells(runs: list[TimedResult]) -> str:
        milliseconds = 1000 * statistics.median(run.seconds for run in runs)
        return f"{runs[0].value:10.6g}{milliseconds:9.2f}"

    print(
        f"{name:35}{format_cells(dptui_runs)}{format_cells(peer_runs)}{compute_ratio(peer_runs):8.1f}×{grid:9g}{compute_ratio(coarse_runs):7.1f}×",
        flush=True,
    )
    return compute_ratio(peer_runs), compute_ratio(coarse_runs)


def compare_with_peer(
    name: str,
    workloads: dict[str, Callable[[random.Random], Trial]],
    trials: int,
    rng: random.Random,
) -> None:
    warm_up = workloads["DP-SGD, 2,500 steps: ε"](rng)  # excludes imports from the timings
    warm_up.run_dptui()
    warm_up.run_peer(DEFAULT_GRID)
    print(f"\n{'':35}{'dptui':>19}{name + ', default grid':>28}{'coarsest in 0.1%':>17}")
    print(f"{'':35}{2 * '     value       ms'}{'ratio':>9}{'grid':>9}{'ratio':>8}")
    ratios = [
        measure_workload(row, [build_trial(rng) for _ in range(trials)])
        for row, build_trial in workloads.items()
    ]
    default, coarse = map(statistics.geometric_mean, zip(*ratios, strict=True))
    print(f"{'Geometric mean':73}{default:8.1f}×{coarse:16.1f}×")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--trials", type=int, default=3)
    parser.add_argument("--seed", type=int, default=random.randrange(10**6))
    parser.add_argument("--opake-python", help="A Python 3.13 with opake-accounting installed.")
    options = parser.parse_args()
    rng = random.Random(options.seed)

    print(f"PLD accounting at δ {DELTA:g}: {options.trials} trials, seed {options.seed}")
    compare_with_peer("dp-accounting", WORKLOADS, options.trials, rng)
    if options.opake_python:
        command = [options.opake_python, "-m", "benchmarks.opake_worker"]
        with subprocess.Popen(command, stdin=PIPE, stdout=PIPE, text=True) as worker:
            runs = {name: partial(build_opake_trial, worker, *x) for name, x in OPAKE_RUNS.items()}
            compare_with_peer("opake", runs, options.trials, rng)


if __name__ == "__main__":
    main()
