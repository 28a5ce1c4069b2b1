"""The receipt of a spend, as text and as JSON fields."""

from collections.abc import Iterator

from dptui.accounting.balance import get_epsilon_budget, subtract_rounded_down
from dptui.accounting.usage import BudgetUsage
from dptui.ledger.refusals import format_overrun, format_usage_guarantee, format_usage_scope
from dptui.model.release import Release
from dptui.model.session import Session
from dptui.presentation.blocks import Note
from dptui.presentation.release import (
    format_noise_to_apply,
    format_release_sensitivity,
    format_zero_out_note,
)
from dptui.services.spending import SpendReceipt
from dptui.values.date_ranges import DEFAULT_DATA_WINDOW, DateRange
from dptui.values.formatting import format_rounded_down
from dptui.values.rounding import to_json_down, to_json_up

_NOISE_KEYS = ("scale", "sigma", "noise_multiplier")


def get_receipt_figures(receipt: SpendReceipt, usage: BudgetUsage) -> dict[str, object]:
    (release,) = receipt.releases
    query_number, planned_count = receipt.answer or (None, None)
    is_stored = receipt.recorded or receipt.is_retry
    return {
        "recorded": receipt.recorded,
        "name": release.name,
        "id": release.id,
        "uid": release.uid if is_stored and release.uid else None,
        "date": release.date,
        "count": release.count,
        "reads": _format_data_window(receipt),
        "answer": query_number,
        "answers_planned": planned_count,
        "noise": _get_noise_figures(release),
        "epsilon_committed": to_json_up(usage.epsilon),
        "delta_committed": to_json_up(usage.delta),
        "rho_committed": to_json_up(usage.rho),
        "epsilon_unspent": to_json_down(
            subtract_rounded_down(get_epsilon_budget(receipt.session.budget), usage.epsilon)
        ),
        "fits": usage.fits,
        "notices": list(receipt.notices),
    }


def _format_data_window(receipt: SpendReceipt) -> str | None:
    """Return the date range that all queries of the spend read. None for a non-periodic budget."""
    (release,) = receipt.releases
    if not receipt.session.budget.per:
        return None
    due_dates = (
        release.get_due_date(index) or (release.at and release.at.date())
        for index in (0, release.count - 1)
    )
    first, last = map((release.reads or DEFAULT_DATA_WINDOW).get_range, due_dates)
    return str(DateRange(first.first, last.last))


def _get_noise_figures(release: Release) -> dict[str, object] | None:
    """Return the JSON fields of the noise, rounded up (the safe direction), or None."""
    mechanism = release.terms.mechanism.pin_noise()
    if not (noise_text := format_noise_to_apply(release.terms)):
        return None
    values = mechanism.values()
    levels = {key: to_json_up(values[key]) for key in (*_NOISE_KEYS, "threshold") if key in values}
    sensitivity = to_json_down(getattr(mechanism.innermost, "sensitivity", None))
    return {"mechanism": mechanism.name, **levels, "sensitivity": sensitivity, "words": noise_text}


def format_receipt_lines(receipt: SpendReceipt, usage: BudgetUsage) -> Iterator[str]:
    (release,) = receipt.releases
    budget = receipt.session.budget
    if not usage.fits:
        remaining_text = format_overrun(budget, usage)
    elif budget.rho is not None:
        remaining_text = (
            f"ρ {format_rounded_down(subtract_rounded_down(budget.rho, usage.rho))} is unspent"
        )
    else:
        remaining_epsilon = subtract_rounded_down(get_epsilon_budget(budget), usage.epsilon)
        remaining_text = f"ε {format_rounded_down(remaining_epsilon)} is unspent"
    subject = f'"{release.name}"{f" of {release.date}" if release.date else ""}'
    if receipt.answer and receipt.answer[1] > 1:
        first, planned_count = receipt.answer
        through = f" to {first + release.count - 1:,}" if release.count > 1 else ""
        subject += f", {first:,}{through} of {planned_count:,}"
    total = format_usage_guarantee(usage) + (format_usage_scope(usage) if usage.fits else "")
    if receipt.recorded or receipt.is_retry:
        prefix = "Recorded" if receipt.recorded else "Already recorded:"
        yield f"{prefix} {subject}. Now at {total}; {remaining_text}."
    else:
        yield f"Dry run: nothing was recorded. With {subject}: {total}; {remaining_text}."
    if noise := format_noise_to_apply(release.terms):
        sensitivity = format_release_sensitivity(release.terms)
        sensitivity_clause = f", for a sensitivity of {sensitivity}" if sensitivity else ""
        yield f"Noise to apply: {release.terms.mechanism.label}, {noise}{sensitivity_clause}."
    if data_window := _format_data_window(receipt):
        through = data_window.removeprefix("..")
        scope = "the data of" if through == data_window else "all data through"
        yield f"Charged for {scope} {through}."
    yield format_zero_out_note(release.terms, receipt.session)
    yield from receipt.notices


def build_committed_total_note(session: Session, usage: BudgetUsage) -> Note:
    """Describe `usage`, which `session` is committed to after its last spend."""
    if not usage.fits:
        return Note(f"Recorded past the budget: {format_overrun(session.budget, usage)}.", "bad")
    total = "Committed, with the whole frozen plan" if session.frozen else "Spent after this"
    return Note(f"{total}: {format_usage_guarantee(usage)}{format_usage_scope(usage)}.", "good")
