"""Compares batch samplers and banded noise with dp-accounting's PLD accountant, in one process.

Run as `python -m benchmarks.mechanisms`. Every trial samples a new noise level, so neither library
gets cache hits. A ratio is the median, over the trials, of peer CPU time / dptui CPU time.
"""

import argparse
import random
import statistics
from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import dp_accounting as peer
from dp_accounting import NeighboringRelation, dp_event
from dp_accounting.pld import PLDAccountant

from benchmarks.accounting import measure_cpu_time, sample_uniform
from dptui.adapters.dp_accounting import ADJACENCY_BY_RELATION
from dptui.losses.composition.tight import compute_epsilon_bound
from dptui.mechanisms.privacy_parameters import parse_privacy_parameters

DELTA, RECORDS, BATCH_SIZE, STEPS = 1e-5, 60_000, 256, 14_063
SAMPLING_RATE = BATCH_SIZE / RECORDS


class Workload(NamedTuple):
    keys: dict[str, object]
    event: Callable[[float], peer.DpEvent]
    repeats: int
    grid: float = 1e-4
    """The peer's discretization interval. This default is too slow for balls-in-bins."""
    relation: NeighboringRelation = NeighboringRelation.ADD_OR_REMOVE_ONE

    def run_dptui(self, noise: float) -> float:
        run = {"mechanism": "dp-sgd", "batch_size": BATCH_SIZE, "noise_multiplier": noise}
        parameters = parse_privacy_parameters(run | self.keys, RECORDS)
        return float(
            compute_epsilon_bound(
                parameters.get_loss(ADJACENCY_BY_RELATION[self.relation]), DELTA
            ).epsilon
        )

    def run_peer(self, noise: float) -> float:
        accountant = PLDAccountant(self.relation, self.grid)
        return float(accountant.compose(self.event(noise), self.repeats).get_epsilon(DELTA))


def build_poisson_event(rate: float, noise_factor: float, noise: float) -> peer.DpEvent:
    return peer.PoissonSampledDpEvent(rate, peer.GaussianDpEvent(noise * noise_factor))


def build_allocation_event(noise: float) -> peer.DpEvent:
    return dp_event.RandomAllocationDpEvent(peer.GaussianDpEvent(noise), 1, RECORDS // BATCH_SIZE)


POISSON = {"batches": "poisson", "steps": STEPS}
TRUNCATED = Workload(
    POISSON | {"max_batch_size": 300},
    partial(dp_event.TruncatedSubsampledGaussianDpEvent, RECORDS, SAMPLING_RATE, 300),
    STEPS,
)
WORKLOADS = {
    "Fixed-size batches": Workload(
        POISSON | {"batches": "fixed-size"}, partial(build_poisson_event, SAMPLING_RATE, 0.5), STEPS
    ),
    "Truncated batches": TRUNCATED,
    "Truncated batches, replace": TRUNCATED._replace(relation=NeighboringRelation.REPLACE_ONE),
    "Four bands": Workload(
        POISSON | {"bands": 4},
        partial(build_poisson_event, 4 * SAMPLING_RATE, 1),
        -(-STEPS // 4),
        relation=NeighboringRelation.REPLACE_SPECIAL,  # bands are unsupported under add-remove
    ),
    "Balls in bins, 1 epoch": Workload(
        {"batches": "balls-in-bins", "epochs": 1}, build_allocation_event, 1, 1e-3
    ),
    "Balls in bins, 60 epochs": Workload(
        {"batches": "balls-in-bins", "epochs": 60}, build_allocation_event, 60, 1e-3
    ),
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--trials", type=int, default=3)
    parser.add_argument("--seed", type=int, default=random.randrange(10**6))
    options = parser.parse_args()
    rng = random.Random(options.seed)
    TRUNCATED.run_dptui(3)  # excludes imports from the timings
    TRUNCATED.run_peer(3)

    print(f"ε at δ {DELTA:g}: {options.trials} trials, seed {options.seed}")
    print(
        f"{'':28}{'dptui':>10}{'ms':>8}{'dp-accounting':>15}{'ms':>8}{'its grid':>10}{'ratio':>8}"
    )
    for name, workload in WORKLOADS.items():
        noises = [sample_uniform(rng, 1.05, 1.15) for _ in range(options.trials)]
        dptui_runs, peer_runs = (
            [measure_cpu_time(partial(compute_epsilon, noise)) for noise in noises]
            for compute_epsilon in (workload.run_dptui, workload.run_peer)
        )
        ratio = statistics.median(
            b.seconds / a.seconds for a, b in zip(dptui_runs, peer_runs, strict=True)
        )
        dptui_ms, peer_ms = (
            1e3 * statistics.median(x.seconds for x in runs) for runs in (dptui_runs, peer_runs)
        )
        print(
            f"{name:28}{dptui_runs[0].value:10.5g}{dptui_ms:8.1f}"
            f"{peer_runs[0].value:15.5g}{peer_ms:8.0f}"
            f"{workload.grid:10g}{ratio:7.0f}×",
            flush=True,
        )


if __name__ == "__main__":
    main()
