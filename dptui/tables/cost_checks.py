"""Inputs that a session may store, but that would understate the cost of a newly imported row."""

from collections.abc import Iterator, Mapping, Sequence

from dptui.model.import_batch import ImportBatch
from dptui.model.release import SPENT, VOID, Release
from dptui.model.session import Session
from dptui.tables.column_mapping import GUARANTEE_KEYS
from dptui.values.errors import InputError, Problem
from dptui.values.fields import normalize_key

MISSING_COUNT_PROBLEM = Problem("count", "missing; a row with repeat needs its number of releases")


def has_scopes(session: Session) -> bool:
    """Return whether the session has periods or limits, so that dates, tags and users matter."""
    return bool(session.budget.per or session.limits)


def raise_for_imported_rows(
    imported: ImportBatch, problems: Mapping[int, Sequence[Problem]]
) -> None:
    """Raise InputError with the `problems`, keyed by serial, of the releases in `imported`."""
    if row_problems := [
        problem for row in imported.releases for problem in problems.get(row.serial, ())
    ]:
        raise InputError(*row_problems)


def check_zero_cost(release: Release) -> Iterator[Problem]:
    """Yield a problem if a spend states a cost of 0 and no noise level to compute one from."""
    values = release.terms.values()
    if release.status == SPENT and "scale" not in values and "sigma" not in values:
        for key in GUARANTEE_KEYS:
            if values.get(key) == 0:
                fix = "give its cost, or confirm that it is exactly 0 (--exact-zeros)"
                yield Problem(key, f"is 0, which would make a spent release free; {fix}")


def is_count_missing(release: Release, raw_values: Mapping[str, object]) -> bool:
    """Return whether `release` repeats and its input `raw_values` has no count."""
    if not release.repeat or release.status == VOID:
        return False
    return not any(
        normalize_key(key) == "count" and str(value or "").strip()
        for key, value in raw_values.items()
    )
