"""Which data window and which allowance a new spend is charged for."""

import datetime as dt
from collections.abc import Container
from copy import replace

from dptui.model.release import Release
from dptui.model.session import Session, format_release_location
from dptui.values.clock import Clock
from dptui.values.date_ranges import DEFAULT_DATA_WINDOW, DataWindow
from dptui.values.errors import InputError, Problem


def resolve_data_window(
    release: Release, stated_keys: Container[str], session: Session, clock: Clock
) -> Release:
    """Return `release` with the `reads` that it is charged for when it is spent now.

    Args:
        release: The release to spend.
        stated_keys: Which of `date` and `reads` the user gave. The others come from the plan.
        session: The session, for its `per` and `timezone`.
        clock: The time of the spend.

    Raises:
        InputError: The window is ambiguous, runs backwards or starts in the future.
    """
    timezone, reads = session.budget.timezone, release.reads or DEFAULT_DATA_WINDOW
    possible_dates = clock.get_possible_dates(timezone)
    day = release.date or clock.get_today(timezone)
    is_series = bool(release.repeat) and release.count > 1
    if reads.lookback and session.budget.per and "date" not in stated_keys:
        _check_window_is_unambiguous(reads, possible_dates)
        if "reads" not in stated_keys or is_series:
            _check_planned_window(release, reads, possible_dates[0])
        day = day if is_series else possible_dates[0]
    check_window_has_started(
        release if is_series else replace(release, date=day), possible_dates[-1]
    )
    # Only `reads` narrows the data: a release that is dated earlier still reads today's.
    is_backdated = day < possible_dates[-1]
    is_undated_in_other_zone = release.date is None and day != clock.now.date()
    if session.budget.per and reads.is_open_ended and (is_backdated or is_undated_in_other_zone):
        day = max(possible_dates[-1], release.get_due_date(release.count - 1) or day)
    elif is_series or not release.reads:
        return release
    if error := reads.find_error(day):
        raise InputError.for_key("reads", error)
    return replace(release, reads=reads.pin_to_date(day))


def _check_window_is_unambiguous(reads: DataWindow, possible_dates: list[dt.date]) -> None:
    first, last = reads.get_range(possible_dates[0]), reads.get_range(possible_dates[-1])
    if first != last:
        raise InputError.for_key(
            "date",
            f'missing; the local date and UTC differ now, so "{reads}" is {first} or {last}. '
            "Give the date, or set the budget's timezone",
        )


def _check_planned_window(release: Release, reads: DataWindow, today: dt.date) -> None:
    current = reads.get_range(today)
    for planned_date in (release.date, release.get_due_date(release.count - 1)):
        if planned_date and (planned := reads.get_range(planned_date)) != current:
            raise InputError.for_key(
                "date",
                f'missing; "{reads}" is {planned} on the planned date, but {current} today. '
                f"Give the date ({planned_date} or {today}), or the data window as reads",
            )


def check_window_has_started(release: Release, today: dt.date) -> None:
    """Raise InputError if any of the release's data windows starts after `today`."""
    if not release.reads:
        return
    recorded_on = release.at.date() if release.at else today
    span = release.reads.get_range(release.get_due_date(release.count - 1) or recorded_on)
    if span.first > today.toordinal():
        message = f"{span} starts after today, {today}; a spend cannot read future data"
        raise InputError(Problem("reads", message, format_release_location(release)))


def resolve_allowance_date(
    release: Release, due: dt.date | None, session: Session, clock: Clock
) -> Release:
    """Return `release` with the `allowance_date` that a limit with `resets` charges it on.

    That is `due`, or today if `due` is None or any occurrence is due after today.
    """
    if not any(limit.resets for limit in session.limits):
        return release
    today = clock.get_today(session.budget.timezone)
    if due and (replace(release, date=due).get_due_date(release.count - 1) or due) <= today:
        day, is_default = due, due == release.date
    else:
        default_day = release.date or (release.at or clock.now).date()
        day, is_default = today, today == default_day and not release.repeat
    return replace(release, allowance_date=None if is_default else day)
