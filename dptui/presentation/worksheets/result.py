"""The main result of a worksheet, and the cost of its release under a session's accountant."""

from typing import NamedTuple

from dptui.accounting.balance import Balance, get_remaining_amount, get_usage_unit
from dptui.accounting.usage import BudgetUsage
from dptui.ledger.refusals import format_overrun
from dptui.mechanisms.privacy_parameters import PrivacyParameters
from dptui.model.release import Release
from dptui.model.session import Session
from dptui.presentation.blocks import Block, Note
from dptui.services.worksheets import ReleaseCost, compute_release_cost
from dptui.values.formatting import format_guarantee, format_rounded_down, format_rounded_up


class WorksheetResult(NamedTuple):
    blocks: list[Block]
    release: Release | None
    """The planned release to add to the ledger, or None if the accountant does not support it."""


def format_ledger_charge(parameters: PrivacyParameters, count: int, session: Session) -> str:
    """Format the per-person cost of `count` releases in the session's privacy measure."""
    return format_release_cost(compute_release_cost(parameters, count, session))


def format_release_cost(cost: ReleaseCost) -> str:
    usage, basis, failure_delta = cost
    if basis == "upper_bound":
        return f"at most ε {format_rounded_up(usage.epsilon)}"
    if basis == "native":
        return format_guarantee(rho=usage.rho, mu=usage.mu) + (
            f", δ {format_rounded_up(failure_delta)}" if failure_delta else ""
        )
    return format_guarantee(usage.epsilon, usage.delta or None) + " alone" * (basis == "alone")


def build_budget_fit_note(usage: BudgetUsage, balance: Balance) -> Note:
    """Return a note with the budget that remains after `usage`, or with the overrun."""
    if not usage.fits:
        return Note(f"It does not fit: {format_overrun(balance.session.budget, usage)}.", "bad")
    remaining = format_rounded_down(get_remaining_amount(balance, usage))
    scope = f' under "{usage.limit.name}"' if usage.limit else ""
    scope += f" for {usage.period}" if usage.period else ""
    unit = get_usage_unit(balance, usage)
    return Note(f"It fits: {unit} {remaining} would remain{scope} after the plan.", "good")
