"""Allocating the budget to the planned releases."""

from collections.abc import Mapping
from typing import NamedTuple

from dptui.ledger.plan_edits import apply_plan_edits
from dptui.model.session import Session
from dptui.planning.allocation import Allocation, compute_allocation
from dptui.services.changes import ChangeResult


class AllocateResult(NamedTuple):
    outcome: ChangeResult
    allocation: Allocation
    before: Session


def allocate_budget(session: Session, inputs: Mapping[str, str]) -> tuple[Session, Allocation]:
    """Rescale the noise of the planned releases so that they fill the budget."""
    allocation = compute_allocation(session, inputs)
    return apply_plan_edits(session, allocation.edits), allocation
