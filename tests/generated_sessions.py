"""Generates realistic sessions of any size for tests and benchmarks."""

import datetime as dt
import math
import random
from collections import Counter

_DELTA = 1e-6
_SPENT_FRACTION = 0.6
_AD_HOC_FRACTION = 0.3
_JOB_COUNT = 24
_TOPICS = ("Visits", "Admissions", "Referrals", "Waiting times", "Prescriptions", "Discharges")
_PARTS = (
    *(f"region/{region}" for region in ("north", "south", "east", "west")),
    *(f"region/north/city/{city}" for city in ("oslo", "bergen")),
    *(f"age/{age}" for age in ("young", "middle", "old")),
)


def generate_session_toml(accountant: str, release_count: int, seed: int) -> str:
    """Return the TOML of a session that is within budget, with about 60% of its rows spent.

    Most rows are runs of recurring jobs. The others are ad hoc queries with random parameters.
    """
    rng = random.Random(seed)
    mean_epsilon = 2 / release_count if accountant == "basic" else 0.3 / math.sqrt(release_count)

    def generate_row(name: str) -> tuple[str, str]:
        epsilon = mean_epsilon * rng.uniform(0.2, 1.8)
        return f'name = "{name}"\n', _generate_parameters(
            rng, accountant, epsilon, _DELTA / (4 * release_count)
        )

    jobs = [generate_row(f"{_TOPICS[job % len(_TOPICS)]} {job + 1}") for job in range(_JOB_COUNT)]
    rows = [
        generate_row(f"Query {row + 1}") if rng.random() < _AD_HOC_FRACTION else rng.choice(jobs)
        for row in range(release_count)
    ]
    rows[-1] = 'name = "Last"\n', rows[-1][1]  # the benchmarks name this row, and the first spend
    tables = [
        f'format = 1\nname = "{release_count:,} releases under {accountant}"\n',
        f'[budget]\nepsilon = 5\ndelta = {_DELTA}\naccounting = "{accountant}"\n',
        '[dataset]\nrecords = 100000\nunit = "patient"\n',
    ]
    spent_count = int(release_count * _SPENT_FRACTION)
    for index, (name, parameters) in enumerate(rows):
        date = dt.date(2026, 1, 1) + dt.timedelta(days=730 * index // release_count)
        status = "spent" if index < spent_count else "planned"
        audit_lines = f'by = "nightly"\nat = {date}T02:00:{index % 60:02}Z\n' * (
            index < spent_count
        )
        audit_lines += 'id = "first"\n' * (index == 0)
        tables.append(
            f'[[release]]\n{name}status = "{status}"\n{parameters}date = {date}\n{audit_lines}'
        )
    if accountant == "fixed-plan" and spent_count:
        for (name, parameters), count in Counter(rows).items():
            tables.append(f"[[frozen]]\n{name}{parameters}" + f"count = {count}\n" * (count > 1))
    return "\n".join(tables)


def _generate_parameters(rng: random.Random, accountant: str, epsilon: float, delta: float) -> str:
    mechanism = rng.choices(
        ("laplace", "gaussian", "declared", "discrete-laplace", "exponential"), (9, 6, 3, 1, 1)
    )[0]
    lines = [] if mechanism == "declared" else [f'mechanism = "{mechanism}"']
    if mechanism == "gaussian" and accountant != "basic":
        lines.append(f"sigma = {1 / epsilon:.4g}\nsensitivity = 1")
    else:
        lines.append(f"epsilon = {epsilon:.4g}")
    if mechanism == "gaussian" and accountant == "basic":
        lines.append(f"delta = {delta:.2g}")
    if rng.random() < 0.25:
        lines.append(f'part = "{rng.choice(_PARTS)}"')
    return "".join(f"{line}\n" for line in lines)
