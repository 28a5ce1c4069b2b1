"""A session: the budget, the dataset, the releases and their history. It stores no totals."""

import datetime as dt
import math
from collections.abc import Iterable, Iterator, Mapping
from copy import replace
from dataclasses import dataclass, field
from dataclasses import fields as dataclass_fields
from fractions import Fraction
from functools import cached_property
from operator import attrgetter
from typing import NamedTuple

from dptui.model.budget import Budget
from dptui.model.dataset import Dataset
from dptui.model.limit import Limit
from dptui.model.records import ApprovalEntry, ChangeEntry, Discrepancy, HistoryRecord
from dptui.model.release import PLANNED, SPENT, VOID, Release
from dptui.model.stored_ledger import StoredLedger
from dptui.values import fields
from dptui.values.dates import parse_timestamp
from dptui.values.errors import Problem
from dptui.values.fields import Field, index_fields
from dptui.values.input_limits import (
    MAX_DATED_STEPS,
    MAX_DENOMINATOR_DIGITS,
    MAX_RELEASES,
    TOO_MANY_RELEASES_MESSAGE,
)
from dptui.values.memoization import Memoizable


class AlternativePlan(NamedTuple):
    """An alternative plan, which is stored for comparison and never charged."""

    name: str
    releases: tuple[Release, ...]
    at: dt.datetime | None = None


@dataclass(frozen=True, eq=False)
class Session(Memoizable):
    """An immutable session. The views of the ledger are derived from `stored_ledger`.

    Two sessions are equal if their settings and views are, even if their record uids differ.
    """

    budget: Budget
    name: str = ""
    dataset: Dataset = field(default_factory=Dataset)
    stored_ledger: StoredLedger = field(default=StoredLedger(), compare=False)
    limits: tuple[Limit, ...] = ()
    partitions: Mapping[str, tuple[str, ...]] = field(default_factory=dict)
    """The declared parts of each partition."""
    alternatives: tuple[AlternativePlan, ...] = ()
    calibrator: Mapping[str, str] = field(default_factory=dict)
    planner: Mapping[str, str] = field(default_factory=dict)

    lost: tuple[Discrepancy, ...] = field(default=(), compare=False, repr=False)
    """Records that the file has lost or modified. The journal's versions are charged."""
    pending: tuple[Discrepancy, ...] = field(default=(), compare=False, repr=False)
    """Manual edits that await a reason.

    These are loosened settings, which are not in effect; reverted voids, whose spends are charged;
    and `conflicts`.
    """
    conflicts: tuple[Discrepancy, ...] = field(default=(), compare=False, repr=False)
    """Settings on which neither the file nor the journal is stricter. They block every write."""
    journal_error: str | None = field(default=None, compare=False, repr=False)
    """Why the journal cannot be read. If it is set, a lost spend would not be counted."""

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, Session):
            return NotImplemented
        return _get_compared_values(self) == _get_compared_values(other)

    @property
    def releases(self) -> tuple[Release, ...]:
        """The spent and void releases, and the unspent remainder of each planned row."""
        return self.stored_ledger.releases

    @property
    def frozen(self) -> tuple[Release, ...]:
        """Under fixed-plan accounting, the plan at the time of the first spend."""
        return self.stored_ledger.frozen

    @property
    def changes(self) -> tuple[ChangeEntry, ...]:
        return self.stored_ledger.changes

    @property
    def approvals(self) -> tuple[ApprovalEntry, ...]:
        return self.stored_ledger.approvals

    def with_releases(self, rows: Iterable[Release]) -> Session:
        """Return a what-if session whose `releases` are `rows`.

        It has no spend or void records, so it cannot be saved over a file that has any.
        """
        return replace(self, stored_ledger=self.stored_ledger.replace_releases(rows))

    def with_frozen_plan(self, rows: Iterable[Release]) -> Session:
        """Return a what-if session whose `frozen` plan is `rows`. It has no frozen records."""
        return replace(self, stored_ledger=self.stored_ledger.replace_frozen_plan(rows))

    def replace_stored_ledger(self, stored_ledger: StoredLedger) -> Session:
        return replace(self, stored_ledger=stored_ledger)

    def append_records(self, records: Iterable[HistoryRecord]) -> Session:
        return self.replace_stored_ledger(self.stored_ledger.append_records(records))

    def get_releases_by_status(self, status: str) -> list[Release]:
        return [release for release in self.releases if release.status == status]

    @cached_property
    def has_spend_history(self) -> bool:
        """Whether any spend was ever recorded. A voided spend counts: it may have been seen."""
        return bool(self.frozen) or any(
            row.status == SPENT or (row.status == VOID and (row.at or row.voided_at))
            for row in self.releases
        )

    @cached_property
    def latest_release(self) -> Release | None:
        """The last planned release, else the last spent: the unit of remaining capacity."""
        for status in (PLANNED, SPENT):
            for release in reversed(self.releases):
                if release.status == status:
                    return release
        return None


_SUMMED_KEYS = {"epsilon", "delta", "rho"}
NAME_FIELD = Field("name", "Session name", fields.parse_text, "What this budget is for.")
CHANGE_FIELDS = index_fields(
    Field("key", "Key", fields.parse_text, "What was changed."),
    Field("old", "From", fields.parse_text, "Its value before."),
    Field("new", "To", fields.parse_text, "Its value after."),
    Field("reason", "Reason", fields.parse_text, "Why it changes. This goes into the history."),
    Field("by", "By", fields.parse_text, "Who changed it."),
    Field("at", "At", parse_timestamp, "When it was changed."),
)


_get_compared_values = attrgetter(
    *(x.name for x in dataclass_fields(Session) if x.compare),
    *("releases", "frozen", "changes", "approvals"),
)


def format_release_location(release: Release) -> str:
    return f'release "{release.name}"'


def find_release_list_problems(releases: tuple[Release, ...]) -> Iterator[Problem]:
    """Yield the problems that involve several releases, such as duplicate ids."""
    if len(releases) > MAX_RELEASES:
        yield Problem("release", TOO_MANY_RELEASES_MESSAGE)
        return
    if sum(row.count for row in releases if row.repeat and row.status == PLANNED) > MAX_DATED_STEPS:
        yield Problem("repeat", f"a plan holds at most {MAX_DATED_STEPS:,} repeated dates")
    ids: set[str] = set()
    # Two git branches may each have recorded a spend with the same id, and then both are charged.
    for release in [row for row in releases if row.id and not row.uid]:
        if release.id in ids:
            yield Problem(
                "id", f'"{release.id}" is already in use', format_release_location(release)
            )
        ids.add(str(release.id))
    rates: dict[str, Fraction | None] = {}
    denominators = set()
    for release in {row.terms: row for row in releases if row.status != VOID}.values():
        terms, values = release.terms, release.terms.values()
        sample = "sample" in values and terms.shared_sample
        if sample and rates.setdefault(sample, terms.sampling_rate) != terms.sampling_rate:
            message = f'differs from that of other releases on the sample "{terms.sample}"'
            yield Problem("sampling_rate", message, format_release_location(release))
        for key in values.keys() & _SUMMED_KEYS:
            denominators.add(values[key].denominator)
    common_denominator, denominator_limit = 1, 10**MAX_DENOMINATOR_DIGITS
    for denominator in denominators:
        common_denominator = math.lcm(common_denominator, denominator)
        if common_denominator >= denominator_limit:
            yield Problem(
                "release",
                f"the fractions' common denominator exceeds {MAX_DENOMINATOR_DIGITS:,} digits; "
                "write them as decimals, rounded up",
            )
            return
