"""Text and blocks that describe a `Balance`."""

from collections.abc import Iterator, Sequence
from fractions import Fraction

from dptui.accounting.balance import (
    Balance,
    compute_lifetime_usage,
    get_epsilon_budget,
    get_remaining_amount,
    get_session_frozen_plan,
    get_usage_unit,
    get_used_amount,
)
from dptui.accounting.breakdown import (
    PeriodBalance,
    compute_partition_subtotals,
    get_spent_in_period,
    list_period_balances,
    restrict_to_allowance,
)
from dptui.accounting.capacity import count_extra_releases, find_max_epsilon
from dptui.accounting.comparison import MethodResult
from dptui.accounting.rules import get_rule
from dptui.accounting.usage import BudgetUsage
from dptui.ledger.refusals import format_overrun, format_usage_guarantee, format_usage_scope
from dptui.mechanisms.adjacency import REPLACE
from dptui.model.limit import Limit
from dptui.model.release import Release
from dptui.model.session import Session
from dptui.presentation.blocks import (
    Bar,
    BarChart,
    Block,
    KeyValueList,
    Note,
    Table,
    build_truncation_notes,
)
from dptui.services.status import find_presence_revealing_release
from dptui.values.date_ranges import DateRange
from dptui.values.formatting import (
    NOT_APPLICABLE,
    escape_control_characters,
    format_count,
    format_guarantee,
    format_nearest,
    format_percent,
    format_rounded_down,
    format_rounded_up,
)
from dptui.values.rounding import round_up, to_float_up
lazy from dptui.ledger.settings import format_limit_settings

_MAX_PARTITION_ROWS = 200
_MAX_PERIOD_BARS = 60
_LEGEND = ("spent", "planned")


def format_accountant_name(session: Session) -> str:
    return "frozen plan" if get_session_frozen_plan(session) else get_rule(session.budget).label


def build_usage_note(balance: Balance, usage: BudgetUsage) -> Note:
    """Return a one-line summary of `usage`, the budget usage after a proposed change."""
    if not usage.fits:
        return Note(f"Over budget: {format_overrun(balance.session.budget, usage)}", "bad")
    used, remaining, unit = (
        get_used_amount(balance, usage),
        format_rounded_down(get_remaining_amount(balance, usage)),
        get_usage_unit(balance, usage),
    )
    loss_text = format_guarantee(used, usage.delta) if unit == "ε" else format_guarantee(rho=used)
    scope, share = format_usage_scope(usage), format_percent(usage.share)
    return Note(f"{loss_text}{scope}, {remaining} remaining, {share}", "good")


def format_extra_count(extra_count: int | None) -> str:
    if extra_count is None:
        return "any number more fit"
    return f"{format_count(extra_count)} more {'fits' if extra_count == 1 else 'fit'}"


def has_distinct_max_epsilon(session: Session) -> bool:
    """Whether the maximum ε of one more release can differ from the remaining ε."""
    return not get_rule(session.budget).sums_epsilons or session.dataset.appearances > 1


def build_max_epsilon_row(balance: Balance) -> tuple[str, str]:
    max_epsilon = format_rounded_down(find_max_epsilon(balance))
    return "Largest that fits", f"one release at ε {max_epsilon}"


def build_violation_note(balance: Balance) -> Note:
    """Describe the first violation. `balance` must exceed the budget or a limit."""
    budget = balance.session.budget
    for scope_balance in (balance, *balance.limits):
        if not scope_balance.spent.fits:
            subject = "A limit" if scope_balance.scope.limit else "The budget"
            return Note(
                f"{subject} is overspent: {format_overrun(budget, scope_balance.spent)}.", "bad"
            )
    usage = balance.first_violation or balance.projected
    return Note(f"The plan does not fit: {format_overrun(budget, usage)}.", "bad")


def format_privacy_unit(session: Session) -> str:
    """Return the privacy unit, like "patient", or "patient-year" for a periodic budget."""
    return "-".join(filter(None, (session.dataset.unit or "person", session.budget.per)))


def format_per_unit_suffix(session: Session) -> str:
    """Return a suffix like " per patient-year". Empty unless the budget is periodic."""
    return f" per {format_privacy_unit(session)}" if session.budget.per else ""


def format_budget_cap(balance: Balance) -> str:
    cap = format_rounded_up(balance.cap, get_display_digits(balance))
    return f"{balance.unit} {cap}{format_per_unit_suffix(balance.session)}"


def format_remaining_budget(balance: Balance) -> str:
    """Return the amount that remains after the plan, rounded down, like "ε 0.6"."""
    remaining = get_remaining_amount(balance, balance.projected)
    return f"{balance.unit} {format_rounded_down(remaining)}"


def format_user_level_label(balance: Balance) -> str:
    return f"over all {balance.session.budget.per}s"


def format_user_level_loss(balance: Balance) -> str:
    """Return text like "over all years: ε 5.3". Empty unless the budget is periodic."""
    if not balance.session.budget.per:
        return ""
    usage, loss_text = compute_lifetime_usage(balance), "unbounded"
    if usage:
        is_vacuous = usage.delta >= Fraction(1, 2)
        loss_text = (
            "no guarantee"
            if is_vacuous
            else f"{balance.unit} {format_rounded_up(get_used_amount(balance, usage))}"
        )
    return f"{format_user_level_label(balance)}: {loss_text}"


def build_user_level_row(balance: Balance) -> tuple[str, str]:
    """Return the label and value of the user-level loss. The budget must be periodic."""
    session, label = balance.session, format_user_level_label(balance).capitalize()
    if usage := compute_lifetime_usage(balance):
        unit = session.dataset.unit or "person"
        return label, f"{format_usage_guarantee(usage)} for a {unit} in them all"
    rows = zip(balance.rows, balance.charges, strict=True)
    for row, charge in rows:
        if charge.count and not charge.reads.get_range(charge.date).is_bounded:
            return label, f'unbounded, as "{row.name}" reads any number of {session.budget.per}s'
    return label, "unbounded"


def get_display_digits(balance: Balance) -> int:
    """Return the number of significant digits with which to display the cap and the costs.

    Both must round alike, or a plan that equals the cap would appear to exceed it.
    """
    return next(
        (digits for digits in range(4, 11) if round_up(balance.cap, digits) == balance.cap), 5
    )


def build_balance_summary(balance: Balance, template_release: Release | None) -> list[Block]:
    session, budget, projected = balance.session, balance.scope.budget, balance.projected
    digits = get_display_digits(balance)
    order = (
        f" at order {format_nearest(projected.order)}"
        if projected.order and session.releases
        else ""
    )
    cap = format_guarantee(
        get_epsilon_budget(balance.session.budget), budget.delta, budget.rho, digits=digits
    )
    rows = [
        ("Accountant", format_accountant_name(session) + order),
        ("Budget", cap + format_per_unit_suffix(session)),
    ]
    if revealing_release := find_presence_revealing_release(session):
        rows.append(
            ("Hides", f'answers, not who is in the data, which "{revealing_release.name}" shows')
        )
    if period := projected.period:
        peak_suffix = "" if period == balance.scope.span else f", the peak {budget.per}"
        rows.append(("Period", f"{period}{peak_suffix}"))
    spent = format_usage_guarantee(balance.spent, digits)
    if balance.spent.period not in (None, period):
        spent += f" in {balance.spent.period}, the peak so far"
    rows += [
        ("Spent", spent),
        ("With the plan", format_usage_guarantee(projected, digits)),
        ("Remaining", format_remaining_budget(balance)),
        ("Share used", format_percent(projected.share)),
    ]
    if template_release:
        extra_text = format_extra_count(count_extra_releases(balance, template_release))
        rows.append(("Extra releases", f'{extra_text} like "{template_release.name}"'))
    if has_distinct_max_epsilon(session):
        rows.append(build_max_epsilon_row(balance))
    if budget.per:
        rows.append(build_user_level_row(balance))
    if projected.method:
        rows.append(("Bounded by", projected.method))
    return (
        [KeyValueList(rows)]
        if balance.fits
        else [KeyValueList(rows), build_violation_note(balance)]
    )


def _build_usage_bar(
    label: str, balance: Balance, spent: BudgetUsage, projected: BudgetUsage, unit: str = ""
) -> Bar:
    """Return a bar whose full width represents `balance.cap`."""
    solid, total = (min(to_float_up(usage.share), 1.0) for usage in (spent, projected))
    used = format_rounded_up(get_used_amount(balance, projected))
    text = f"{unit}{used} of {format_rounded_up(balance.cap)}"
    if 0 < spent.share < projected.share:
        text += f", {format_rounded_up(get_used_amount(balance, spent))} spent"
    bar = Bar(label, solid, max(total - solid, 0.0), text)
    return bar if projected.fits else bar._replace(text=f"{text}: over", tone="bad")


def build_period_blocks(balance: Balance, max_runs: int = _MAX_PERIOD_BARS) -> list[Block]:
    """Return a bar chart of the usage in each run of periods.

    Above `max_runs` runs, only those with the highest loss and those nearest today are shown.
    """
    runs, period_unit = list_period_balances(balance, max_runs), balance.session.budget.per
    if not runs:
        return []
    bars = [
        _build_usage_bar(format_period_run(run, period_unit), balance, run.spent, run.projected)
        for run in runs
    ]
    blocks: list[Block] = [
        BarChart(f"{balance.unit} per {format_privacy_unit(balance.session)}", bars, _LEGEND)
    ]
    if len(runs) == max_runs:
        blocks.append(Note(f"No omitted {period_unit} exceeds the peak shown.", "muted"))
    return blocks


def format_period_run(run: PeriodBalance, period_unit: str | None) -> str:
    if run.count == 1:
        return str(run.span)
    return f"each of {run.span}" if run.span != DateRange() else f"every {period_unit}"


def build_limit_blocks(balance: Balance) -> list[Block]:
    """Return one bar per limit. If it resets, show its current window, unless it is exceeded."""
    bars = []
    for scope_balance in balance.limits:
        limit = scope_balance.scope.limit
        assert limit
        if limit.resets and scope_balance.fits:
            scope_balance = restrict_to_allowance(scope_balance, balance.as_of)
        usage, unit = (
            scope_balance.projected,
            f"{scope_balance.unit} " * (scope_balance.unit != balance.unit),
        )
        range_suffix = "".join(f", {span}" for span in (usage.window, usage.period) if span)
        bars.append(
            _build_usage_bar(
                limit.name + range_suffix,
                scope_balance,
                get_spent_in_period(scope_balance, usage),
                usage,
                unit,
            )
        )
    return [BarChart(f"Limits, in {balance.unit}", bars, _LEGEND)] if bars else []


def build_partition_blocks(balance: Balance) -> Iterator[Block]:
    """Yield the subtotals under parallel composition and the worst-case partition membership.

    Yields nothing if no release has a partition.
    """
    unit, partition_totals = compute_partition_subtotals(balance)
    if not partition_totals:
        return
    worst_paths = ["/".join(path) for path, _, is_worst in partition_totals if is_worst]
    innermost = [
        name
        for name in worst_paths
        if not any(other.startswith(f"{name}/") for other in worst_paths)
    ]
    yield Note(f"Worst case: a person in {' and '.join(innermost[:6])}.")
    if balance.session.dataset.adjacency == REPLACE:
        yield Note("A replaced record can move, so the two costliest partitions both count.")
    rows = [
        (
            "  " * (len(path) // 2 - 1) + "/".join(path[-2:]),
            format_rounded_up(subtotal),
            "worst" * is_worst,
        )
        for path, subtotal, is_worst in partition_totals[:_MAX_PARTITION_ROWS]
    ]
    yield Table(("Partition", f"Subtotal {unit}", ""), rows, "<><")
    yield from build_truncation_notes(len(partition_totals) - _MAX_PARTITION_ROWS, "partition")


def _format_missing_epsilon_reason(outcome: MethodResult) -> str:
    if outcome.method.key in ("basic", "advanced"):
        return "no ε: a row has no δ to charge at"
    return "no ε at the budget's δ"


def build_method_comparison_table(outcomes: Sequence[MethodResult], session: Session) -> Table:
    # A frozen plan is charged by more than one method.
    active_method = None if get_session_frozen_plan(session) else get_rule(session.budget).method
    keys = [outcome.method.key for outcome in outcomes]
    rows = [
        (
            outcome.method.label,
            format_rounded_up(outcome.epsilon),
            format_rounded_up(outcome.delta),
            NOT_APPLICABLE
            if outcome.extra_releases is None
            else format_count(outcome.extra_releases),
            outcome.method.assumption
            if outcome.epsilon is not None
            else _format_missing_epsilon_reason(outcome),
        )
        for outcome in outcomes
    ]
    marked_index = keys.index(active_method) if active_method in keys else None
    return Table(("Method", "ε", "at δ", "More fit", "Assumes"), rows, "<>>><", marked_index)


def format_limit_summary(limit: Limit) -> str:
    """Return the keys of `limit` as the history records them."""
    return format_limit_settings(limit)


def format_overrun_variants(balance: Balance) -> tuple[str, ...]:
    """Return a long and a short description of the overrun, or nothing if the plan fits."""
    if (usage := balance.first_violation) is None:
        return ()
    short_text = "over a limit" if usage.limit else "over budget"
    long_text = escape_control_characters(format_overrun(balance.session.budget, usage))
    return long_text, f"over in {usage.period}" if usage.period and not usage.limit else short_text
