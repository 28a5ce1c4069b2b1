"""The partial order "at least as strict" on a session's caps, limits and periods."""

from collections.abc import Collection, Iterator
from copy import replace

from dptui.accounting.settings import parse_budget
from dptui.ledger.settings import format_limit_settings, get_limit_change_key
from dptui.model.budget import CAP_KEYS, Budget
from dptui.model.limit import Limit
from dptui.model.records import ChangeEntry
from dptui.model.session import Session
from dptui.values.errors import InputError
from dptui.values.fields import format_value, normalize_name

_MONTH_MULTIPLES = ("month", "quarter", "year")
_LIMIT_CAPS = ("epsilon", "rho", "share")


def find_loosened_settings(old: Session, new: Session) -> Iterator[ChangeEntry]:
    """Yield each cap, limit or `appearances` that is not at least as strict in `new` as in `old`.

    Before the first spend, any setting may change.
    """
    if not old.has_spend_history:
        return
    for key in CAP_KEYS:
        old_cap, new_cap = getattr(old.budget, key), getattr(new.budget, key)
        if old_cap is not None and (new_cap is None or new_cap > old_cap):
            yield ChangeEntry(key, format_value(old_cap), format_value(new_cap))
    if old.budget.timezone not in (None, new.budget.timezone):  # another zone has another today
        yield ChangeEntry(
            "timezone", format_value(old.budget.timezone), format_value(new.budget.timezone)
        )
    if new.dataset.appearances < old.dataset.appearances:
        yield ChangeEntry("appearances", str(old.dataset.appearances), str(new.dataset.appearances))
    new_limits = _index_limits(new)
    for key, limit in _index_limits(old).items():
        successor = new_limits.get(key)
        if successor is None or not _is_limit_as_strict(successor, limit):
            yield ChangeEntry(
                get_limit_change_key(successor or limit),
                format_limit_settings(limit),
                format_limit_settings(successor),
            )


def tighten_settings(new: Session, old: Session, keys: Collection[str]) -> tuple[Session, set[str]]:
    """Return `new` with the value in `old` of each key, where that is at least as strict.

    Also return the other keys, whose two values are incomparable: caps in different units, limits
    with overlapping scopes, or a cap that is invalid under the accountant of `new`.
    """
    old_limits, new_limits = _index_limits(old), _index_limits(new)
    incomparable = set()
    for key in keys:
        if key in CAP_KEYS:
            budget = new.budget._replace(**{key: getattr(old.budget, key)})
            if getattr(new.budget, key) is None or not is_valid_budget(budget):
                incomparable.add(key)
        elif normalize_name(key) in new_limits and not _is_limit_as_strict(
            old_limits[normalize_name(key)], new_limits[normalize_name(key)]
        ):
            incomparable.add(key)
    return copy_settings(old, new, set(keys) - incomparable), incomparable


def copy_settings(source: Session, target: Session, keys: Collection[str]) -> Session:
    """Return `target` with the values in `source` of `keys`, which are `Change` keys."""
    budget = target.budget._replace(
        **{key: getattr(source.budget, key) for key in (*CAP_KEYS, "timezone") if key in keys}
    )
    dataset = target.dataset
    if "appearances" in keys:
        dataset = dataset._replace(appearances=source.dataset.appearances)
    source_limits = _index_limits(source)
    merged = _index_limits(target) | {
        key: source_limits.get(key) for key in sorted(map(normalize_name, keys))
    }
    limits = tuple(limit for limit in merged.values() if limit is not None)
    return replace(target, budget=budget, dataset=dataset, limits=limits)


def is_calendar_as_strict(budget: Budget, other: Budget) -> bool:
    """Return whether every period of `other` lies within one period of `budget`."""
    if budget.per is None or other.per == "day":
        return True
    if budget.starts != other.starts:
        return False
    if budget.per in _MONTH_MULTIPLES and other.per in _MONTH_MULTIPLES:
        return _MONTH_MULTIPLES.index(budget.per) >= _MONTH_MULTIPLES.index(other.per)
    return budget.per == other.per


def is_valid_budget(budget: Budget) -> bool:
    try:
        parse_budget(budget._asdict())
    except InputError:
        return False
    return True


def _index_limits(session: Session) -> dict[str, Limit]:
    return {normalize_name(get_limit_change_key(limit)): limit for limit in session.limits}


def _is_limit_as_strict(limit: Limit, other: Limit) -> bool:
    """Return whether `limit` has no higher cap, in the same unit, on no narrower scope."""
    other_values = other.values()
    return all(
        key in other_values
        and (value <= other_values[key] if key in _LIMIT_CAPS else value == other_values[key])
        for key, value in limit.values().items()
        if key != "name"
    )
