"""Finds the slowest of many random sessions and calibrations, and times known slow cases.

Run as `python -m benchmarks.corners`. Each case is a command in a new process, and its CPU time is
reported as a ratio to `dptui status` on the `training` example. `--seed` reproduces the cases.
"""

import argparse
import random
import resource
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import suppress
from itertools import count
from pathlib import Path
from typing import NamedTuple

import tomli_w

from benchmarks.random_inputs import generate_calibration_arguments, write_random_session

MAX_RATIO = 3
_TIMEOUT_SECONDS = 30
_TRAINING_PATH = Path(__file__).parent.parent / "sessions" / "training.toml"
_DP_SGD_KEYS = {"mechanism": "dp-sgd", "batches": "poisson"}


class Job(NamedTuple):
    name: str
    arguments: list[str]


def measure_cpu_seconds(arguments: list[str]) -> float:
    """Return the CPU time of `dptui` with `arguments`. A rejected input must be fast too."""
    before = resource.getrusage(resource.RUSAGE_CHILDREN)
    with suppress(subprocess.TimeoutExpired):
        command = [sys.executable, "-m", "dptui", *arguments]
        process = subprocess.run(command, capture_output=True, text=True, timeout=_TIMEOUT_SECONDS)
        if "Traceback" in process.stderr:
            raise RuntimeError(f"dptui {' '.join(arguments)}\n{process.stderr}")
    after = resource.getrusage(resource.RUSAGE_CHILDREN)
    return after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime


def _build_status_job(name: str, path: Path) -> Job:
    return Job(f"{path.stem}: {name}", ["status", str(path), "--json"])


def _write_plan(path: Path, rows: list[dict[str, object]], adjacency: str = "add-remove") -> Path:
    releases = [{"name": f"Release {n}", "status": "planned"} | row for n, row in enumerate(rows)]
    budget = {"epsilon": 40, "delta": 1e-6, "accounting": "fixed-plan"}
    tables = {"budget": budget, "dataset": {"adjacency": adjacency}, "release": releases}
    path.write_text(tomli_w.dumps(tables))
    return path


def _generate_row(rng: random.Random, partition: str) -> dict[str, object]:
    size = round(rng.uniform(0.05, 0.3), 3)
    training = {"noise_multiplier": 1 + size, "sampling_rate": size / 40, "steps": 1000}
    kinds: list[dict[str, object]] = [
        {"mechanism": "laplace", "epsilon": size, "count": rng.randint(1, 20)},
        {"mechanism": "gaussian", "sigma": 2 / size, "count": rng.randint(1, 20)},
        {"epsilon": size, "count": rng.randint(1, 20)},
        _DP_SGD_KEYS | training,
    ]
    return rng.choice(kinds) | {"part": partition}


def generate_slow_jobs(rng: random.Random, directory: Path) -> Iterator[Job]:
    nested = [_generate_row(rng, f"region/{n % 4}/city/{n // 4 % 4}") for n in range(32)]
    yield _build_status_job(
        "32 rows, replace", _write_plan(directory / "nested.toml", nested, "replace")
    )
    overlapping = [_generate_row(rng, f"by-{n // 3}/{n % 3}") for n in range(36)]
    yield _build_status_job(
        "36 rows, 12 partitions", _write_plan(directory / "overlapping.toml", overlapping)
    )
    start = rng.uniform(1.8, 2.2)
    schedule = "; ".join(f"{start - n / 5000:.6g} 0.004 3" for n in range(5000))
    run = _write_plan(directory / "schedule.toml", [_DP_SGD_KEYS | {"schedule": schedule}])
    yield _build_status_job("5,000 noise levels", run)
    steps = "dp-sgd --epsilon 1e-4 --noise-multiplier 0.5 --delta 1e-6 --sampling-rate 1e-12"
    steps += " --batches poisson"
    yield Job(steps, ["calibrate", *steps.split()])


def generate_random_jobs(seed: int, directory: Path) -> Iterator[Job]:
    for number in count():
        rng = random.Random(f"{seed} {number}")
        if number % 3:
            path = directory / f"{seed}-{number}.toml"
            yield _build_status_job(write_random_session(rng, path), path)
        else:
            arguments = generate_calibration_arguments(rng)
            yield Job(" ".join(arguments), ["calibrate", *arguments])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seconds", type=float, default=110, help="Time limit for random cases.")
    parser.add_argument("--seed", type=int, default=random.randrange(10**6))
    parser.add_argument("--keep", type=Path, help="Output directory for the generated sessions.")
    options = parser.parse_args()
    deadline = time.monotonic() + options.seconds
    baseline_seconds = statistics.median(
        measure_cpu_seconds(["status", str(_TRAINING_PATH)]) for _ in range(5)
    )
    print(f"Seed {options.seed}. The training example's status takes {baseline_seconds:.2f} s.")

    with tempfile.TemporaryDirectory() as temporary_directory:
        directory = options.keep or Path(temporary_directory)
        for job in generate_slow_jobs(random.Random(options.seed), directory):
            print(
                f"{measure_cpu_seconds(job.arguments) / baseline_seconds:6.1f}×  {job.name}",
                flush=True,
            )
        ratios = {}
        for job in generate_random_jobs(options.seed, directory):
            ratios[job.name] = measure_cpu_seconds(job.arguments) / baseline_seconds
            if time.monotonic() > deadline:
                break

    print(f"\nThe slowest of {len(ratios)} random sessions and calibrations:")
    for name in sorted(ratios, key=ratios.__getitem__, reverse=True)[:8]:
        print(f"{ratios[name]:6.1f}×  {name}")
    slow_count = sum(ratio > MAX_RATIO for ratio in ratios.values())
    print(f"Median {statistics.median(ratios.values()):.1f}×; {slow_count} above {MAX_RATIO}×.")


if __name__ == "__main__":
    main()
