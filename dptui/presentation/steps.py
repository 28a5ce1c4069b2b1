"""Descriptions of one step of the plan."""

from collections.abc import Iterator

from dptui.accounting.balance import Balance, get_remaining_amount
from dptui.accounting.schedule import Schedule
from dptui.accounting.usage import BudgetUsage
from dptui.ledger.descriptions import format_stated_guarantee
from dptui.ledger.refusals import format_overrun, format_usage_guarantee, format_usage_scope
from dptui.presentation.balance import format_extra_count
from dptui.presentation.blocks import Block, KeyValueList, Note, Table
from dptui.presentation.release import format_margin_of_error, format_noise_to_apply
from dptui.values.formatting import format_rounded_down

_MAX_LISTED_STEPS = 12


def format_step_title(schedule: Schedule, step_index: int) -> str:
    step = schedule.get_step(step_index)
    segments = [f"Step {step_index + 1:,} of {schedule.length:,}", step.row.name]
    if step.row.count not in (1, schedule.length):
        segments[1] += f" ({step.occurrence + 1:,} of {step.row.count:,})"
    return " · ".join(segments + ([f"due {step.date}"] if step.date else []))


def build_nearby_steps_table(
    schedule: Schedule, step_index: int, first_violation_index: int | None
) -> Table:
    first = max(min(step_index - _MAX_LISTED_STEPS // 3, schedule.length - _MAX_LISTED_STEPS), 0)
    indices = range(first, min(first + _MAX_LISTED_STEPS, schedule.length))
    rows = [
        (
            f"{index + 1:,}",
            str(step.date or ""),
            step.row.name,
            step.row.terms.mechanism.describe_parameter(),
            "over" if first_violation_index is not None and index >= first_violation_index else "",
        )
        for index, step in zip(indices, map(schedule.get_step, indices), strict=True)
    ]
    header = ("Step", "Due" * schedule.is_dated, "Release", "Each", "")
    return Table(header, rows, "><<><", step_index - first)


def build_step_blocks(balance: Balance, schedule: Schedule, step_index: int) -> Iterator[Block]:
    before, after = schedule.get_usages_around(step_index)
    violation = schedule.find_step_violation(step_index)
    row = schedule.get_step(step_index).row
    parameters = row.terms

    def format_usage(usage: BudgetUsage) -> str:
        remaining = format_rounded_down(get_remaining_amount(balance, usage))
        return f"{format_usage_guarantee(usage)}{format_usage_scope(usage)}; {remaining} left"

    partition_clause = f", on {parameters.part}" if parameters.part else ""
    noise, margin = (
        format_noise_to_apply(parameters),
        format_margin_of_error(parameters, balance.session),
    )
    margin_clause = margin and f", within {margin} in 95% of draws"
    rows = [
        ("Release", f"{format_stated_guarantee(parameters)}{partition_clause}"),
        (
            "Noise to apply",
            noise and f"{row.mechanism.label}, {noise}{margin_clause}",
        ),
        (
            "Data window",
            str(row.reads.get_range(schedule.get_step(step_index).date)) if row.reads else "",
        ),
        ("Note", row.note or ""),
        ("Before", format_usage(before)),
        ("After", format_usage(after)),
        (
            "Capacity",
            f"{format_extra_count(schedule.count_extra_after(step_index))} like it, after this step"
            if not violation
            else "",
        ),
    ]
    yield KeyValueList([(label, value) for label, value in rows if value])
    if violation:
        yield Note(
            f"This step does not fit: {format_overrun(balance.session.budget, violation)}.", "bad"
        )
