"""Preview of a budget allocation: explanatory notes and the changes to the plan."""

from collections.abc import Iterator

from dptui.accounting.balance import Balance
from dptui.ledger.refusals import format_overrun
from dptui.model.session import Session
from dptui.planning.allocation import MARGINS, Allocation, subtract_reserve
from dptui.presentation import plan_changes
from dptui.presentation.blocks import Block, Note
from dptui.values.formatting import format_rounded_down, format_rounded_up, pluralize

_FULL_USAGE_THRESHOLD = 0.99


def build_allocation_preview(
    session: Session, allocation: Allocation, balance_after: Balance | None = None
) -> list[Block]:
    return [
        *_build_notes(session, allocation),
        *plan_changes.build_plan_edit_preview(session, allocation.edits, balance_after),
    ]


def _build_notes(session: Session, allocation: Allocation) -> Iterator[Note]:
    """Yield notes on unmet targets, unallocated budget and unchanged rows."""
    budget, usage_after = session.budget, allocation.peak_usage
    if required_usage := allocation.required_usage:
        overrun = format_overrun(
            budget if required_usage.limit else subtract_reserve(budget, allocation.reserve),
            required_usage,
        )
        factor = format_rounded_up(allocation.margin_factor)
        yield Note(
            f"The targets cannot all be met: {overrun}. "
            f"The smallest feasible margins are {factor} times their target margin.",
            "warning",
        )
    elif usage_after.share < _FULL_USAGE_THRESHOLD and allocation.strategy != MARGINS:
        yield Note("δ, not ε, is the binding constraint.", "muted")
    if allocation.reserve:
        yield Note(
            f"{format_rounded_down(allocation.reserve)} is left unplanned, as requested.", "muted"
        )
    if allocation.skipped_count:
        reason = "without added noise and a target" if allocation.strategy == MARGINS else "free"
        row_count_text = pluralize(allocation.skipped_count, "row")
        yield Note(f"Left as planned: {row_count_text} (locked, reserved or {reason}).", "muted")
