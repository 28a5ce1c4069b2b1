"""Times `status` on ten years of daily jobs, relative to one year and to the training example.

Each runs in a new process, so imports count and no cache is warm. Times are CPU times.
"""

import argparse
import compileall
import datetime as dt
import os
import random
import subprocess
import sys
import tempfile
from collections.abc import Sequence
from pathlib import Path

import dptui
from dptui.accounting.rules import RULES
from dptui.storage.discovery import get_example_paths

_JOB_COUNT = 25
_WINDOWS = (1, 7, 28, 90, 365)
_FIRST_DAY = dt.date(2027, 1, 1)
_MAX_GROWTH, _MAX_TRAINING_RATIO = 12, 5


def generate_daily_jobs_toml(accountant: str, years: int, seed: int = 1) -> str:
    """Return a session with 25 daily jobs and one ad hoc spend for each day of `years`.

    Every job has its own data window (up to a year) and noise scale, and a fifth of the jobs have a
    partition. Each spend has a random data window and one of twenty noise levels.
    """
    rng, days = random.Random(seed), 365 * years

    def format_mechanism(level: int) -> str:
        if RULES[accountant].sums_epsilons:
            return f'mechanism = "laplace"\nscale = {1000 + 50 * level}\n'
        return f'mechanism = "gaussian"\nsigma = {100 + 5 * level}\n'

    tables = [f'[budget]\nepsilon = 10\ndelta = 1e-6\naccounting = "{accountant}"\nper = "day"\n']
    for job in range(_JOB_COUNT):
        window = max(_WINDOWS[job % len(_WINDOWS)] - job // len(_WINDOWS), 1)
        partition_line = f'part = "site/{job}"\n' * (job % 5 == 1)
        tables.append(
            f'[[release]]\nname = "Job {job}"\nstatus = "planned"\n'
            f"{format_mechanism(job)}{partition_line}"
            f'date = {_FIRST_DAY}\nrepeat = "daily"\ncount = {days}\nreads = "last {window} days"\n'
        )
    for number in range(days):
        day = _FIRST_DAY + dt.timedelta(number)
        window_start = day - dt.timedelta(rng.choice(_WINDOWS))
        tables.append(
            f'[[release]]\nname = "Query {number}"\nstatus = "spent"\n'
            f"{format_mechanism(rng.randrange(20))}"
            f'date = {day}\nreads = "{window_start}..{day - dt.timedelta(1)}"\n'
        )
    return "\n".join(tables)


def _measure_status(path: Path, flags: Sequence[str], repeats: int) -> float:
    def measure_run() -> float:
        command = [sys.executable, "-m", "dptui", "status", str(path), *flags]
        process = subprocess.Popen(command, stdout=subprocess.DEVNULL)
        _, status, usage = os.wait4(process.pid, 0)
        process.returncode = os.waitstatus_to_exitcode(status)
        if process.returncode:
            raise SystemExit(f"status exited with {process.returncode} on {path.name}")
        return usage.ru_utime + usage.ru_stime

    return min(measure_run() for _ in range(repeats))


def main(argv: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.periods", description=__doc__)
    parser.add_argument("--rules", nargs="+", choices=RULES, default=list(RULES))
    parser.add_argument("--repeats", type=int, default=3, help="Report the fastest of N runs.")
    options = parser.parse_args(argv)
    compileall.compile_dir(Path(dptui.__file__).parent, quiet=1)  # as pip install does
    training = _measure_status(get_example_paths()["training"], (), options.repeats)
    print(f"The training example's status takes {training:.2f} s.\n")
    print(f"{'':20}{'1 year':>10}{'10 years':>10}{'× 1 year':>10}{'× training':>12}")
    misses = []
    with tempfile.TemporaryDirectory() as directory:
        for accountant in options.rules:
            paths = [Path(directory, f"{accountant}-{years}.toml") for years in (1, 10)]
            for path, years in zip(paths, (1, 10), strict=True):
                path.write_text(generate_daily_jobs_toml(accountant, years))
            for flags in ((), ("--json",)):
                one_year, ten_years = (
                    _measure_status(path, flags, options.repeats) for path in paths
                )
                name = " ".join((accountant, *flags))
                print(
                    f"{name:20}{one_year:8.2f} s{ten_years:8.2f} s"
                    f"{ten_years / one_year:10.1f}{ten_years / training:12.1f}"
                )
                if ten_years > _MAX_GROWTH * one_year or ten_years > _MAX_TRAINING_RATIO * training:
                    misses.append(name)
    print(
        f"\nTargets for ten years: at most {_MAX_GROWTH}× one year, "
        f"and at most {_MAX_TRAINING_RATIO}× the training example."
    )
    print(f"Missed: {', '.join(misses)}" if misses else "None is missed.")


if __name__ == "__main__":
    main()
