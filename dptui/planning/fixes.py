"""Edits that bring an over-budget plan within the budget and its limits."""

from collections.abc import Iterator
from contextlib import suppress
from copy import replace
from typing import Literal, NamedTuple

from dptui.accounting.balance import Balance
from dptui.accounting.schedule import get_schedule
from dptui.ledger.plan_edits import apply_plan_edits
from dptui.ledger.row_edits import RowEdit
from dptui.model.release import Release
from dptui.model.session import Session
from dptui.numerics.search import find_max_integer
from dptui.planning.allocation import compute_allocation
from dptui.values.errors import ConflictError, DptuiError


class OverspendFix(NamedTuple):
    kind: Literal["fewer", "noisier", "stop", "shrink"]
    """Lower one row's count, raise its noise, truncate the plan, or raise the noise of all rows."""
    edits: list[RowEdit]

    def get_validated_edits(self, session: Session) -> list[RowEdit]:
        """Return `edits`, or raise `ConflictError` if `session` is over budget after them."""
        if not Balance(apply_plan_edits(session, self.edits)).fits:
            raise ConflictError(
                "The ledger has changed, and the plan is over budget with this fix."
            )
        return self.edits


def find_overspend_fixes(balance: Balance) -> list[OverspendFix]:
    """Return distinct fixes, each verified to fit. No fix edits a reserved row."""
    violation_index = None if balance.fits else get_schedule(balance).find_first_violating_step()
    valid_fixes: list[OverspendFix] = []
    for fix in () if violation_index is None else _iter_candidate_fixes(balance, violation_index):
        with suppress(DptuiError):
            if fix.get_validated_edits(balance.session) not in [
                other.edits for other in valid_fixes
            ]:
                valid_fixes.append(fix)
    return valid_fixes


def _iter_candidate_fixes(balance: Balance, violation_index: int) -> Iterator[OverspendFix]:
    session, schedule = balance.session, get_schedule(balance)
    row = schedule.get_step(violation_index).row

    def fits_at_count(count: int) -> bool:
        return Balance(apply_plan_edits(session, [_build_count_edit(row, count)])).fits

    if not row.reserved and fits_at_count(0):
        guess = schedule.count_queries_by_serial(violation_index)[row.serial]
        yield OverspendFix(
            "fewer", [_build_count_edit(row, find_max_integer(fits_at_count, row.count - 1, guess))]
        )
        with suppress(DptuiError):
            yield OverspendFix("noisier", compute_allocation(session, {}, [row]).edits)
    retained_counts = schedule.count_queries_by_serial(violation_index)
    droppable = (
        release
        for release in session.releases
        if release.serial in retained_counts and not release.reserved
    )
    yield OverspendFix(
        "stop",
        [
            _build_count_edit(release, retained_counts[release.serial])
            for release in droppable
            if retained_counts[release.serial] < release.count
        ],
    )
    if len(retained_counts) > 1:
        limit = balance.first_violation and balance.first_violation.limit
        covered = (
            release
            for release in session.releases
            if not limit or limit.covers(release.tags, release.by, release.account)
        )
        with suppress(DptuiError):
            yield OverspendFix("shrink", compute_allocation(session, {}, covered).edits)


def _build_count_edit(row: Release, count: int) -> RowEdit:
    return RowEdit(row, replace(row, count=count) if count else None)
