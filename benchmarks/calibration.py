"""Compares calibration with dp-accounting's, then times the worksheets and allocation.

Run as `python -m benchmarks.calibration`. Every trial samples new parameters, so neither library
gets cache hits. Each figure is the median CPU time of its trials.
"""

import argparse
import random
import statistics
import time
from collections.abc import Callable
from copy import replace
from fractions import Fraction
from functools import partial
from typing import NamedTuple

import dp_accounting as peer
from dp_accounting.pld import PLDAccountant

from dptui.accounting.balance import Balance
from dptui.accounting.capacity import get_capacity
from dptui.accounting.rules import RULES
from dptui.model.dataset import Dataset
from dptui.model.release import PLANNED
from dptui.model.session import Session
from dptui.planning.allocation import compute_allocation
from dptui.planning.calibrator.request import parse_calibration_request
from dptui.planning.calibrator.result import Calibration
from dptui.planning.calibrator.solve import solve_calibration
from dptui.presentation.worksheets import calibrator, planner
from dptui.storage.codec import decode_session
from dptui.storage.toml.parsing import parse_toml
from tests.generated_sessions import generate_session_toml

TARGET_SPEEDUP = 25
DELTA = 1e-6
PEER_TOLERANCE = 1e-4
"""Relative tolerance, equal to that of dptui's noise search."""


class Trial(NamedTuple):
    run_dptui: Callable[[], object]
    run_peer: Callable[[], float]


def measure_cpu_time[Result](function: Callable[[], Result]) -> tuple[float, Result]:
    start = time.process_time()
    result = function()
    return time.process_time() - start, result


def calibrate_inputs(**inputs: object) -> Calibration:
    texts = {key: str(value) for key, value in inputs.items()}
    return solve_calibration(parse_calibration_request({"delta": str(DELTA), **texts}, Dataset()))


def calibrate_with_peer(
    build_event: Callable[[float], peer.DpEvent], epsilon: float, low: float, high: float
) -> float:
    """Calibrate with dp-accounting's PLD accountant, at its default grid, in `[low, high]`."""
    is_discrete = isinstance(low, int)
    return float(
        peer.calibrate_dp_mechanism(
            PLDAccountant,
            build_event,
            epsilon,
            DELTA,
            peer.ExplicitBracketInterval(low, high),
            discrete=is_discrete,
            tol=None if is_discrete else PEER_TOLERANCE * low,
        )
    )


def build_training_event(multiplier: float, rate: float, steps: float) -> peer.DpEvent:
    step = peer.PoissonSampledDpEvent(rate, peer.GaussianDpEvent(multiplier))
    return peer.SelfComposedDpEvent(step, int(steps))


def build_training_noise_trial(
    epsilon: float, rate: float, steps: int, low: float, jitter: float
) -> Trial:
    epsilon = round(epsilon * jitter, 5)
    run_calibration = partial(
        calibrate_inputs,
        mechanism="dp-sgd",
        batches="poisson",
        epsilon=epsilon,
        sampling_rate=rate,
        steps=steps,
    )
    return Trial(
        lambda: run_calibration().query_mechanism.noise_multiplier,
        partial(
            calibrate_with_peer,
            lambda x: build_training_event(x, rate, steps),
            epsilon,
            low,
            4 * low,
        ),
    )


def build_training_steps_trial(jitter: float) -> Trial:
    noise = round(1.1 * jitter, 5)
    run = {
        "mechanism": "dp-sgd",
        "batches": "poisson",
        "sampling_rate": 0.004,
        "noise_multiplier": noise,
    }
    return Trial(
        lambda: calibrate_inputs(solve_for="steps", epsilon=3, **run).query_mechanism.steps,
        partial(calibrate_with_peer, partial(build_training_event, noise, 0.004), 3, 8_000, 32_000),
    )


def build_gaussian_search_trial(jitter: float) -> Trial:
    def build_event(sigma: float) -> peer.DpEvent:
        return peer.SelfComposedDpEvent(peer.GaussianDpEvent(sigma), 25)

    return Trial(
        lambda: calibrate_inputs(mechanism="gaussian", epsilon=jitter, count=25).width,
        partial(calibrate_with_peer, build_event, jitter, 10.0, 40.0),
    )


def build_analytic_gaussian_trial(jitter: float) -> Trial:
    return Trial(
        lambda: calibrate_inputs(mechanism="gaussian", epsilon=jitter).width,
        partial(peer.get_sigma_gaussian, jitter, DELTA),
    )


SEARCHES: dict[str, Callable[[float], Trial]] = {
    "DP-SGD noise, ε 3, 15,000 steps": partial(build_training_noise_trial, 3, 0.004, 15_000, 0.6),
    "DP-SGD noise, ε 0.5, 1,000 steps": partial(build_training_noise_trial, 0.5, 0.01, 1_000, 1.5),
    "DP-SGD steps, ε 3": build_training_steps_trial,
    "Gaussian σ, 25 queries": build_gaussian_search_trial,
}


def compare_search(name: str, build_trial: Callable[[float], Trial], jitters: list[float]) -> float:
    build_trial(1.0).run_dptui()  # excludes imports from the timings
    trials = [build_trial(jitter) for jitter in jitters]
    runs = [
        (*measure_cpu_time(trial.run_dptui), *measure_cpu_time(trial.run_peer)) for trial in trials
    ]
    dptui_times, dptui_values, peer_times, peer_values = zip(*runs, strict=True)
    ratio = statistics.median(b / a for a, b in zip(dptui_times, peer_times, strict=True))
    print(
        f"{name:34}{float(dptui_values[-1]):10.6g}{peer_values[-1]:10.6g}"
        f"{1e3 * statistics.median(dptui_times):9.2f}{1e3 * statistics.median(peer_times):9.1f}"
        f"{ratio:8.1f}×"
    )
    return ratio


def compare_with_peer(jitters: list[float]) -> None:
    print(f"{'Search':34}{'dptui':>10}{'peer':>10}{'ms':>9}{'peer ms':>9}{'ratio':>9}")
    ratios = [compare_search(name, build_trial, jitters) for name, build_trial in SEARCHES.items()]
    verdict = "met" if min(ratios) >= TARGET_SPEEDUP else "MISSED"
    print(f"Minimum ratio {min(ratios):.0f}×; the target of {TARGET_SPEEDUP}× is {verdict}.")
    compare_search("Gaussian σ, both by its formula", build_analytic_gaussian_trial, jitters)


def generate_unfrozen_session(accountant: str, release_count: int, seed: int) -> Session:
    """Generate a session with target margins. Under fixed-plan, no release is spent."""
    session = decode_session(parse_toml(generate_session_toml(accountant, release_count, seed)))
    rows = (
        replace(
            row,
            status=PLANNED if accountant == "fixed-plan" else row.status,
            target_margin=Fraction(5 * (1 + number % 7)),
        )
        for number, row in enumerate(session.releases)
    )
    return session.with_releases(rows).with_frozen_plan(())


def build_worksheet_jobs(session: Session, jitter: float) -> dict[str, Callable[[], object]]:
    balance, overrides = Balance(session), {"epsilon": str(jitter / 2)}
    get_capacity(balance).get_usage()  # the app computes this before a worksheet opens
    noise = calibrator.get_default_inputs(session) | overrides | {"mechanism": "gaussian"}
    study = planner.get_default_inputs(session) | overrides
    return {
        "calibrate": partial(calibrator.compute_result, noise, session),
        "details": partial(calibrator.build_views, noise, balance),
        "take all": partial(calibrator.take_remaining, noise, balance),
        "plan": partial(planner.compute_result, study, session),
        "plan details": partial(planner.build_views, study, balance),
        "evenly": partial(compute_allocation, session, {"how": "even"}),
        "margins": partial(compute_allocation, session, {"how": "margins"}),
    }


def measure_worksheets(sizes: list[int], jitters: list[float]) -> None:
    names = list(build_worksheet_jobs(generate_unfrozen_session("basic", 10, 0), 1.0))
    print(f"\n{'Milliseconds':20}" + "".join(f"{name:>{max(len(name), 8) + 1}}" for name in names))
    for accountant in RULES:
        for size in sizes:
            trials = [
                build_worksheet_jobs(generate_unfrozen_session(accountant, size, i), x)
                for i, x in enumerate(jitters)
            ]
            times = {
                n: statistics.median(measure_cpu_time(jobs[n])[0] for jobs in trials) for n in names
            }
            cells = (f"{1e3 * times[name]:{max(len(name), 8) + 1}.1f}" for name in names)
            print(f"{accountant:11}{size:9,}" + "".join(cells), flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--trials", type=int, default=3)
    parser.add_argument("--sizes", type=int, nargs="*", default=[10, 1_000, 10_000])
    parser.add_argument("--no-peer", action="store_true", help="Skip the comparison.")
    options = parser.parse_args()
    jitters = [round(random.uniform(0.95, 1.05), 5) for _ in range(options.trials)]
    if not options.no_peer:
        compare_with_peer(jitters)
    if options.sizes:
        measure_worksheets(options.sizes, jitters)


if __name__ == "__main__":
    main()
