"""Audit info, results and errors shared by the services that change a session."""

from collections import Counter
from collections.abc import Collection, Iterable
from typing import NamedTuple

from dptui.accounting.balance import Balance
from dptui.ledger.admission import collect_change_notices
from dptui.ledger.audit_info import AuditInfo
from dptui.ledger.name_checks import NewPartError as NewPartError
from dptui.ledger.name_checks import get_new_partition_notices
from dptui.model.import_batch import ImportBatch
from dptui.model.release import PLANNED, SPENT, VOID
from dptui.model.session import Session
from dptui.values.errors import InputError, Problem
from dptui.values.fields import Fields, make_unknown_key_problem, normalize_key


class ChangeResult(NamedTuple):
    """The result of a change, or of its dry run."""

    balance: Balance
    saved: bool
    notices: list[str]

    @property
    def session(self) -> Session:
        return self.balance.session


def create_audit_info(by: str | None = None) -> AuditInfo:
    """Return the audit info of an operation that `by`, or else the current user, performs now."""
    return AuditInfo.now(by)


def assess_change(before: Session, after: Session, saved: bool = False) -> ChangeResult:
    """Return the balance of `after`, and the notices on its differences from `before`."""
    return ChangeResult(Balance(after), saved, collect_change_notices(before, after))


def assess_plan_change(before: Session, after: Session) -> ChangeResult:
    """As `assess_change`, with only the notices on partitions, which need no accounting."""
    return ChangeResult(Balance(after), False, list(get_new_partition_notices(before, after)))


def read_unset_keys(
    unset: Iterable[str] | str, assigned_keys: Collection[str], fields: Fields
) -> set[str]:
    """Parse `unset`. Raise InputError for a key outside `fields` or in `assigned_keys`."""
    names = unset.split(",") if isinstance(unset, str) else unset
    keys = {normalize_key(name) for name in names if name.strip()}
    if unknown := sorted(keys - fields.keys()):
        raise InputError(*(make_unknown_key_problem(key, fields) for key in unknown))
    if duplicates := sorted(keys.intersection(assigned_keys)):
        raise InputError(*(Problem(key, "is both given and unset; keep one") for key in duplicates))
    return keys


class ImportReceipt(NamedTuple):
    outcome: ChangeResult
    imported: ImportBatch

    @property
    def session(self) -> Session:
        return self.outcome.session

    @property
    def counts(self) -> dict[str, int]:
        """The number of imported rows, by status."""
        counts = Counter(row.status for row in self.imported.releases)
        return {status: counts[status] for status in (SPENT, PLANNED, VOID)}
