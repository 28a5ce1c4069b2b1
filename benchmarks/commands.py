"""Times every command and Python call, as a ratio to a tomllib parse of the same session.

Each runs in a new process, so imports count and no cache is warm. Times are CPU times.
"""

import argparse
import compileall
import os
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Iterator, Sequence
from itertools import pairwise
from pathlib import Path
from typing import NamedTuple

import dptui
from dptui.accounting.rules import RULES

_SIZES = (10, 1_000, 10_000, 100_000)
_MAX_RATIO, _MIN_TARGET_SIZE = 3, 10_000
_MAX_GROWTH_PER_TENFOLD = 12

_SESSION_FILE = "session.toml"
_PARSE_ARGUMENTS = ("-c", f"import tomllib; tomllib.load(open({_SESSION_FILE!r}, 'rb'))")


class Job(NamedTuple):
    name: str
    arguments: Sequence[str]
    has_target: bool = False


def _build_cli_arguments(line: str) -> tuple[str, ...]:
    return "-m", "dptui", *line.replace("FILE", _SESSION_FILE).split()


def _build_python_arguments(code: str) -> tuple[str, ...]:
    return "-c", f"import dptui; FILE = {_SESSION_FILE!r}; {code}"


def _build_job_pair(name: str, flags: str, arguments: str) -> tuple[Job, Job]:
    command = Job(name, _build_cli_arguments(f"{name} FILE {flags}"))
    return command, Job(f"{name}()", _build_python_arguments(f"dptui.{name}(FILE, {arguments})"))


JOBS = (
    Job("load()", _build_python_arguments("dptui.load(FILE)"), True),
    Job("status", _build_cli_arguments("status FILE"), True),
    Job("status --json", _build_cli_arguments("status FILE --json"), True),
    Job(
        "spend",
        _build_cli_arguments("spend FILE --name New --mechanism laplace --epsilon 0.001"),
        True,
    ),
    Job(
        "spend()",
        _build_python_arguments("dptui.spend(FILE, 'New', epsilon=0.001, id='run-1')"),
        True,
    ),
    Job("status()", _build_python_arguments("dptui.status(dptui.load(FILE))")),
    Job("tight_epsilon()", _build_python_arguments("dptui.tight_epsilon(dptui.load(FILE))")),
    Job("import", _build_cli_arguments("import FILE table.csv")),
    Job("export", _build_cli_arguments("export FILE --format csv")),
    Job("report", _build_cli_arguments("report FILE --format html")),
    Job(
        "calibrate",
        _build_cli_arguments("calibrate gaussian --epsilon 0.1 --delta 1e-8 --session FILE"),
    ),
    Job(
        "plan",
        _build_cli_arguments("plan --quantities 3 --epsilon 0.5 --subjects 20 --session FILE"),
    ),
    Job("new", _build_cli_arguments("new other.toml --epsilon 1")),
    *_build_job_pair("add", "--name New --epsilon 0.001", "'New', epsilon=0.001"),
    *_build_job_pair("edit", "--name Last --count 2", "'Last', count=2"),
    *_build_job_pair("remove", "--name Last", "'Last'"),
    *_build_job_pair("void", "--id first --reason unsent", "id='first', reason='unsent'"),
    *_build_job_pair("allocate", "--how proportional", "how='proportional'"),
    *_build_job_pair("approve", "", ""),
    *_build_job_pair("review", "", ""),
    *_build_job_pair("verify", "", ""),
    *_build_job_pair("restore", "", ""),
    *_build_job_pair("compare", "FILE", "FILE"),
    Job("spend --dry-run", _build_cli_arguments("spend FILE --name Last --dry-run")),
    Job("list", _build_cli_arguments("list FILE")),
    Job("list --due", _build_cli_arguments("list FILE --due 2027-06-30 --json")),
    Job("list_releases()", _build_python_arguments("dptui.list_releases(FILE)")),
    Job("export xlsx", _build_cli_arguments("export FILE --output out.xlsx")),
    Job("export()", _build_python_arguments("dptui.export(FILE)")),
    Job("import all csv", _build_cli_arguments("import empty.toml ledger.csv")),
    Job("import all xlsx", _build_cli_arguments("import empty.toml ledger.xlsx")),
    Job(
        "import_table()", _build_python_arguments("dptui.import_table('empty.toml', 'ledger.csv')")
    ),
    Job("import dptui", _build_python_arguments("")),
)


class ResourceUsage(NamedTuple):
    seconds: float
    megabytes: float


def _measure_best_run(arguments: Sequence[str], session_path: Path, repeats: int) -> ResourceUsage:
    """Return the minimum over `repeats` runs, each on a new copy of `session_path`."""
    return min(_measure_run(arguments, session_path) for _ in range(repeats))


def _measure_run(arguments: Sequence[str], session_path: Path) -> ResourceUsage:
    with tempfile.TemporaryDirectory() as directory:
        shutil.copytree(session_path.parent, directory, dirs_exist_ok=True)
        command = [sys.executable, *arguments]
        error_path = Path(directory, "errors.txt")
        with error_path.open("w") as file:
            process = subprocess.Popen(
                command, cwd=directory, stdout=subprocess.DEVNULL, stderr=file
            )
        _, status, usage = os.wait4(process.pid, 0)
        process.returncode = os.waitstatus_to_exitcode(status)
        error_output = error_path.read_text()
    # Exit status 1 means over budget, which is valid here, but Python also uses it for a crash.
    if process.returncode not in (0, 1) or "Traceback" in error_output:
        raise SystemExit(f"{' '.join(arguments)} exited with {process.returncode}\n{error_output}")
    units_per_megabyte = 2**20 if sys.platform == "darwin" else 2**10
    return ResourceUsage(usage.ru_utime + usage.ru_stime, usage.ru_maxrss / units_per_megabyte)


def _generate_input_files(path: Path, accountant: str, size: int, seed: int) -> None:
    """Write the input files in a subprocess: a child inherits its parent's peak memory usage."""
    call = f"generate_session_toml({accountant!r}, {size}, {seed})"
    code = f"from tests.generated_sessions import generate_session_toml; print({call})"
    with path.open("wb") as file:
        root = Path(__file__).parent.parent
        subprocess.run([sys.executable, "-c", code], stdout=file, cwd=root, check=True)
    with path.open() as file:
        path.with_name("empty.toml").write_text(file.read(1_000).partition("[[release]]")[0])
    path.with_name("table.csv").write_text("name,status,epsilon\nImported,planned,0.001\n")
    export_arguments = _build_python_arguments(
        "[dptui.export(FILE, f'ledger.{kind}') for kind in ('csv', 'xlsx')]"
    )
    subprocess.run([sys.executable, *export_arguments], cwd=path.parent, check=True)


def _find_missed_targets(
    job: Job, costs: dict[int, ResourceUsage], parse_costs: dict[int, ResourceUsage]
) -> Iterator[str]:
    sizes = [size for size in sorted(costs) if size >= _MIN_TARGET_SIZE and job.has_target]
    for size in sizes:
        if (ratio := costs[size].seconds / parse_costs[size].seconds) > _MAX_RATIO:
            yield f"{ratio:.1f}× a parse at {size:,} releases"
    for small, large in pairwise(sizes):
        for metric, before, after in zip(
            ("time", "memory"), costs[small], costs[large], strict=True
        ):
            if after / before > _MAX_GROWTH_PER_TENFOLD / 10 * large / small:
                yield f"{after / before:.1f}× the {metric} from {small:,} to {large:,} releases"


def _measure_accountant(
    accountant: str, jobs: Sequence[Job], options: argparse.Namespace
) -> list[str]:
    """Print the table for `accountant`, and return the missed targets."""
    misses = []
    with tempfile.TemporaryDirectory() as directory:
        paths = {size: Path(directory, str(size), _SESSION_FILE) for size in options.sizes}
        for size, path in paths.items():
            path.parent.mkdir()
            _generate_input_files(path, accountant, size, options.seed)

        def measure_sizes(arguments: Sequence[str]) -> dict[int, ResourceUsage]:
            return {
                size: _measure_best_run(arguments, path, options.repeats)
                for size, path in paths.items()
            }

        parse_costs = measure_sizes(_PARSE_ARGUMENTS)
        print(f"\n{accountant:16}" + "".join(f"{f'{size:,} releases':>20}" for size in parse_costs))
        cells = (f"{cost.seconds:11.2f} s{cost.megabytes:4.0f} MB" for cost in parse_costs.values())
        print(f"{'tomllib':16}" + "".join(cells))
        for job in jobs:
            if RULES[accountant].requires_fixed_plan and job.name.startswith("allocate"):
                continue  # a frozen plan cannot be reallocated
            costs = measure_sizes(job.arguments)
            cells = (
                f"{cost.seconds / parse_costs[size].seconds:11.1f}× {cost.megabytes:4.0f} MB"
                for size, cost in costs.items()
            )
            print(f"{job.name:16}" + "".join(cells), flush=True)
            misses += (
                f"{job.name} under {accountant}: {miss}"
                for miss in _find_missed_targets(job, costs, parse_costs)
            )
    return misses


def main(argv: Sequence[str] | None = None) -> None:
    names = [job.name for job in JOBS]
    parser = argparse.ArgumentParser(prog="python -m benchmarks.commands", description=__doc__)
    parser.add_argument("--sizes", nargs="+", type=int, default=_SIZES, metavar="RELEASES")
    parser.add_argument("--rules", nargs="+", choices=RULES, default=list(RULES))
    parser.add_argument("--jobs", nargs="+", choices=names, default=names, metavar="JOB")
    parser.add_argument("--repeats", type=int, default=1, help="Report the fastest of N runs.")
    parser.add_argument("--seed", type=int, default=1)
    options = parser.parse_args(argv)
    compileall.compile_dir(Path(dptui.__file__).parent, quiet=1)  # as pip install does
    jobs = [job for job in JOBS if job.name in options.jobs]
    misses = [
        miss
        for accountant in options.rules
        for miss in _measure_accountant(accountant, jobs, options)
    ]
    print(
        f"\nTargets for loading, status and spend from {_MIN_TARGET_SIZE:,} releases up: at most "
        f"{_MAX_RATIO}× a parse,\nand at most {_MAX_GROWTH_PER_TENFOLD}× the time and memory "
        "for ten times the rows."
    )
    print("\n".join(f"Missed: {miss}" for miss in misses) or "None of those measured is missed.")


if __name__ == "__main__":
    main()
