"""The three lines of the balance header: the title, the usage bar and the totals."""

import math
from typing import NamedTuple

from dptui.accounting.balance import (
    Balance,
    get_remaining_amount,
    get_used_amount,
    subtract_rounded_down,
)
from dptui.accounting.breakdown import get_spent_in_period
from dptui.accounting.usage import BudgetUsage, compute_budget_share
from dptui.presentation.balance import (
    format_accountant_name,
    format_budget_cap,
    format_overrun_variants,
    get_display_digits,
)
from dptui.tui.drawing.lines import Line, get_line_width, justify_spans, truncate_to_width
from dptui.values.formatting import (
    PENDING,
    escape_control_characters,
    format_nearest,
    format_percent,
    format_rounded_down,
    format_rounded_up,
)
from dptui.values.rounding import Real

_MIN_NAME_WIDTH = 16


class HeaderTotals(NamedTuple):
    """The formatted values of a balance. The defaults are displayed while it is computed."""

    delta: str = ""
    spent: str = PENDING
    planned: str = PENDING
    remaining: str = PENDING
    share: str = PENDING
    spent_share: Real = 0.0
    projected_share: Real = 0.0
    period: str = ""
    """The period that the values refer to, if the budget renews."""
    overrun: tuple[str, ...] = ()
    """Descriptions, longest first, of an overrun of a limit or of the budget in any period."""


def build_header_totals(balance: Balance, overall_balance: Balance) -> HeaderTotals:
    """Format `balance`, the displayed period's. `overall_balance` covers all periods."""
    spent = get_spent_in_period(balance, balance.projected)
    return _format_totals(balance, spent, balance.projected)._replace(
        overrun=format_overrun_variants(overall_balance)
    )


def _format_totals(
    balance: Balance, spent_usage: BudgetUsage, projected: BudgetUsage
) -> HeaderTotals:
    budget = balance.session.budget
    spent, used = get_used_amount(balance, spent_usage), get_used_amount(balance, projected)
    planned = used if used == math.inf else -(subtract_rounded_down(spent, used) or 0)
    digits = get_display_digits(balance)
    if balance.unit == "ρ":
        delta = ""
        if projected.epsilon is not None:
            epsilon_text = format_rounded_up(projected.epsilon, digits)
            delta = f"plan ε {epsilon_text} at δ {format_rounded_up(projected.delta, 3)}"
    elif projected.delta == budget.delta:
        delta = f"δ {format_rounded_up(budget.delta, 3)}" if budget.delta else ""
    else:
        delta = f"δ {format_rounded_up(projected.delta, 3)} of {format_nearest(budget.delta, 3)}"
    return HeaderTotals(
        delta,
        format_rounded_up(spent, digits),
        format_rounded_up(max(planned, 0.0), digits),
        format_rounded_down(get_remaining_amount(balance, projected), digits),
        format_percent(projected.share),
        compute_budget_share(spent, balance.cap),
        compute_budget_share(used, balance.cap),
        str(projected.period or f"each {budget.per}") if budget.per else "",
    )


def build_provisional_totals(
    balance: Balance, spent: BudgetUsage, projected: BudgetUsage
) -> HeaderTotals:
    """Format upper bounds on the usage of `balance`, to show until the PLD bounds are ready."""
    totals = _format_totals(balance, spent, projected)
    return totals._replace(
        spent=f"≤{totals.spent}",
        planned=PENDING,
        remaining=f"≥{totals.remaining}",
        share=f"≤{totals.share}",
    )


def render_title_line(
    file_name: str, balance: Balance, totals: HeaderTotals, status_spans: Line, width: int
) -> Line:
    """Render the title. It includes a renewing cap, whose unit is too long for the totals line."""
    session = balance.session
    name = escape_control_characters(session.name or file_name)
    cap = [
        (" · ", "muted"),
        (escape_control_characters(format_budget_cap(balance)), "accent"),
    ] * bool(session.budget.per)
    details = [
        f" · {detail}" for detail in (format_accountant_name(session), totals.delta) if detail
    ]
    available_width = width - get_line_width([*cap, *status_spans]) - 2
    while details and available_width - len("".join(details)) < min(len(name), _MIN_NAME_WIDTH):
        details.pop()
    details_text = "".join(details)
    left = [
        (truncate_to_width(name, available_width - len(details_text)), "strong"),
        *cap,
        (details_text, "muted"),
    ]
    file_label = f"{escape_control_characters(file_name)}  "
    shows_file_name = (
        session.name and get_line_width([*left, *status_spans, (file_label, "")]) + 2 <= width
    )
    return justify_spans(
        left, [(file_label if shows_file_name else "", "muted"), *status_spans], width
    )


def render_usage_bar(totals: HeaderTotals, width: int) -> Line:
    """Render the bar. Above 100% usage, it is rescaled to include the overrun."""
    label = f" {totals.share:>5}"
    period = totals.period and f"{totals.period}  "
    bar_width = width - len(label) - len(period)
    scale = min(max(totals.projected_share, 1), 1e6)
    spent, projected, cap = (
        math.ceil(bar_width * min(share / scale, 1))
        for share in (min(totals.spent_share, scale), min(totals.projected_share, scale), 1)
    )
    cap = min(cap, bar_width - 1) if scale > 1 else bar_width
    return [
        (period, "strong"),
        ("█" * min(spent, cap), "solid bar"),
        ("▒" * (min(projected, cap) - spent), "light bar"),
        ("░" * (cap - projected), "empty bar"),
        ("▚" * (bar_width - cap), "over bar"),
        (label, "bad" if scale > 1 else "strong"),
    ]


def render_totals_line(
    balance: Balance, totals: HeaderTotals, extra_count_text: str, user_level_text: str, width: int
) -> Line:
    def render_amount(number: str, tone: str, label: str) -> Line:
        return [(number, tone), (f" {label}", "muted")]

    amounts = [
        *[render_amount(format_budget_cap(balance), "strong", "budget")]
        * (not balance.session.budget.per),
        render_amount(totals.spent, "heading", "spent"),
        render_amount(totals.planned, "good", "planned"),
        render_amount(
            totals.remaining, "bad" if totals.projected_share > 1 else "strong", "remaining"
        ),
    ]
    fix: Line = [("  f", "key"), (" fix", "plain")]
    suffixes = [[(message, "bad"), *fix] for message in totals.overrun] or [
        [(extra_count_text, "plain")],
        [],
    ]
    user_level_spans = [[(user_level_text, "accent")]] * bool(user_level_text)
    candidates = [[*amounts, suffix, *user_level_spans] for suffix in suffixes]
    candidates += [[*amounts, suffix] for suffix in suffixes]
    layouts = [
        [span for item in items if get_line_width(item) for span in ((gap, "plain"), *item)][1:]
        for items in candidates
        for gap in ("   ", "  ")
    ]
    return next((line for line in layouts if get_line_width(line) <= width), layouts[-1])
