"""Assigns a release to the slot of a frozen row that has its name and dominates it.

The release is then charged as that row, which can only overstate its loss. The first partial run of
a training job takes one slot, and later ones cost nothing until the row's steps are exhausted.
Slots are assigned in ledger order, so a later release never changes an earlier assignment.
"""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field

from dptui.accounting.accountants.frozen_plan import get_data_selection_key, get_plan_key
from dptui.accounting.charge import Charge
from dptui.accounting.unit_loss import build_group_loss, get_record_loss
from dptui.losses.tree import ApproximateDpLoss, PrivacyLoss, SequentialComposition
from dptui.mechanisms.privacy_parameters import PrivacyParameters
from dptui.model.dataset import Dataset
from dptui.model.release import Release
from dptui.values.date_ranges import Calendar
from dptui.values.errors import InputError
from dptui.values.fields import normalize_name
from dptui.values.memoization import memoize_on_instance
lazy from dptui.losses.composition.domination import loss_dominates


@dataclass
class _PlanSlot:
    row: Release
    remaining_count: int
    remaining_steps: dict[tuple[int, ...], int] = field(default_factory=dict)
    """The unused steps of started runs, by the indices of their first and last period."""

    def try_assign(
        self, charge: Charge, dataset: Dataset, calendar: Calendar | None
    ) -> Charge | None:
        frozen = self.row.terms
        steps = _count_dominating_steps(charge.terms, frozen, dataset)
        if steps is None:
            return None
        span = (
            tuple(calendar.get_period_indices(charge.reads.get_range(charge.date)))
            if calendar
            else ()
        )
        is_partial_run = steps and charge.count == 1
        if is_partial_run and steps <= self.remaining_steps.get(span, 0):
            self.remaining_steps[span] -= steps
            return charge._replace(count=0)
        if charge.count > self.remaining_count:
            return None
        self.remaining_count -= charge.count
        if is_partial_run:
            unused = _get_phases(get_record_loss(frozen, dataset))[0][1] - steps
            self.remaining_steps[span] = self.remaining_steps.get(span, 0) + unused
        return charge._replace(terms=frozen)


def assign_plan_slots(
    charges: list[Charge],
    rows: Sequence[Release],
    plan: Sequence[Release],
    dataset: Dataset,
    calendar: Calendar | None,
) -> list[Charge]:
    planned_keys = {get_plan_key(row.terms, dataset) for row in plan}
    if all(
        get_plan_key(charge.terms, dataset) in planned_keys for charge in charges if charge.count
    ):
        return charges
    slots_by_name: dict[str, list[_PlanSlot]] = defaultdict(list)
    for row in plan:
        slots_by_name[normalize_name(row.name)].append(_PlanSlot(row, row.count))
    assigned = []
    for row, charge in zip(rows, charges, strict=True):
        slots = slots_by_name.get(normalize_name(row.name), ()) if charge.count else ()
        plan_key = slots and get_plan_key(charge.terms, dataset)
        if plan_key in planned_keys:
            count = charge.count
            for slot in slots:
                if count and get_plan_key(slot.row.terms, dataset) == plan_key:
                    count, slot.remaining_count = (
                        max(count - slot.remaining_count, 0),
                        max(slot.remaining_count - count, 0),
                    )
        else:
            charge = next(
                filter(None, (x.try_assign(charge, dataset, calendar) for x in slots)), charge
            )
        assigned.append(charge)
    return assigned


def is_dominated_by_planned(
    parameters: PrivacyParameters, planned: PrivacyParameters, dataset: Dataset
) -> bool:
    """Whether `planned` dominates `parameters` (more noise, a lower rate or fewer steps)."""
    return _count_dominating_steps(parameters, planned, dataset) is not None


def _get_phases(loss: PrivacyLoss) -> Sequence[tuple[PrivacyLoss, int]]:
    return loss.items if isinstance(loss, SequentialComposition) else [(loss, 1)]


@memoize_on_instance
def _count_dominating_steps(
    parameters: PrivacyParameters, frozen: PrivacyParameters, dataset: Dataset
) -> int | None:
    """Return how many steps of `frozen` are needed to dominate `parameters`.

    The result is 0 if only `frozen` as a whole dominates them, and None if it does not.
    """
    has_larger_group = parameters.get_group_size(dataset) > frozen.get_group_size(dataset)
    if has_larger_group or get_data_selection_key(parameters) != get_data_selection_key(frozen):
        return None
    group_size = frozen.get_group_size(dataset)
    sizes = {1, group_size}
    parameters = parameters.apply_contribution_bound(dataset, group_size)

    def dominates(planned: PrivacyLoss, actual: PrivacyLoss) -> bool:
        return all(
            loss_dominates(build_group_loss(planned, size), build_group_loss(actual, size))
            for size in sizes
        )

    planned, actual = get_record_loss(frozen, dataset), parameters.get_loss(dataset.adjacency)
    (step, steps), *later_phases = _get_phases(planned)
    actual_steps = sum(count for _, count in _get_phases(actual))
    if (
        not later_phases
        and actual_steps <= steps
        and all(dominates(step, phase_loss) for phase_loss, _ in _get_phases(actual))
    ):
        return actual_steps
    return (
        0
        if dominates(planned, actual) or _satisfies_guarantee(parameters, planned, dataset)
        else None
    )


def _satisfies_guarantee(
    parameters: PrivacyParameters, planned: PrivacyLoss, dataset: Dataset
) -> bool:
    """Whether `parameters` satisfy the declared (ε, δ) of `planned`.

    A declared guarantee is charged as the worst-case mechanism that satisfies it.
    """
    if not isinstance(planned, ApproximateDpLoss):
        return False
    try:
        epsilon, delta = parameters.get_guarantee(dataset.adjacency, planned.get_guarantee().delta)
    except InputError:
        return False
    return planned.is_worst_case_for(ApproximateDpLoss(epsilon, delta))
