"""The text of each review finding: its title, its reason and its fix."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

from dptui.accounting.balance import Balance
from dptui.accounting.schedule import get_schedule
from dptui.ledger.descriptions import (
    describe_change,
    describe_discrepancy,
    format_stated_guarantee,
    summarize_lost_records,
    summarize_pending,
)
from dptui.ledger.refusals import format_overrun, format_usage_guarantee
from dptui.model.records import ChangeEntry
from dptui.model.release import Release
from dptui.planning.calibrator.request import suggest_delta
from dptui.planning.review import (
    DEFAULT_RECORD_COUNT,
    EPSILON_WARNING_THRESHOLDS,
    SERIOUS_FINDING_KINDS,
    AuditFinding,
    FindingKind,
    get_record_count,
)
from dptui.presentation.approval import build_approval_note
from dptui.presentation.balance import (
    build_user_level_row,
    format_accountant_name,
    format_per_unit_suffix,
)
from dptui.presentation.blocks import Block, Heading, Note, Tone
from dptui.presentation.release import format_noise_to_apply
from dptui.values.formatting import (
    format_attribution,
    format_guarantee,
    format_nearest,
    format_rounded_down,
    format_rounded_up,
    pluralize,
)

_AUDIENCE_LABELS = {
    "public": "a public release",
    "internal": "internal use",
    "model-training": "model training",
    None: "any audience",
}
_MAX_LISTED_ITEMS = 3


class FindingText(NamedTuple):
    title: str
    reason: str
    fix: str


def format_finding(finding: AuditFinding) -> FindingText:
    return _FORMATTERS[finding.kind](finding)


def build_finding_blocks(findings: Sequence[AuditFinding]) -> list[Block]:
    if not findings:
        return [Note("No findings. That is not a verdict that this ε is safe.", "muted")]
    blocks: list[Block] = []
    for finding in findings:
        title, reason, fix = format_finding(finding)
        tone: Tone = (
            "bad"
            if finding.kind in SERIOUS_FINDING_KINDS
            else "plain"
            if finding.recommended_balance
            else "warning"
        )
        blocks += [Heading(title), Note(reason, tone), Note(f"Fix: {fix}")]
    return [*blocks, Note("This is advice, not a verdict on whether an ε is safe.", "muted")]


def _format_truncated_list[Item](
    items: Sequence[Item], format_item: Callable[[Item], str], noun: str
) -> str:
    omitted_count = len(items) - _MAX_LISTED_ITEMS
    suffix = [f"And {pluralize(omitted_count, f'more {noun}')}."] if omitted_count > 0 else []
    return " ".join([*map(format_item, items[:_MAX_LISTED_ITEMS]), *suffix])


def _format_lost_records(finding: AuditFinding) -> FindingText:
    lost = finding.balance.session.lost
    listing = _format_truncated_list(
        lost, lambda discrepancy: f"{describe_discrepancy(discrepancy)}.", "record"
    )
    return FindingText(
        f"The file has lost or altered {summarize_lost_records(lost)}",
        f"{listing} The figures count the journal's version, but a copy of the file would not.",
        "Run dptui restore, and find out what overwrote the file.",
    )


def _format_pending_edits(finding: AuditFinding) -> FindingText:
    return FindingText(
        "The file and its journal disagree",
        summarize_pending(finding.balance.session),
        "Record a reason with dptui configure, or undo the edit.",
    )


def _format_journal_error(finding: AuditFinding) -> FindingText:
    return FindingText(
        "The journal cannot be read",
        "A spend that the file has lost would go unseen, so these figures may be too low.",
        "Repair the journal, or start a new one with dptui restore --forget.",
    )


def _format_overspend(finding: AuditFinding) -> FindingText:
    account, spent = finding.balance.scope, finding.balance.spent
    return FindingText(
        "A limit is overspent" if account.limit else "The budget is overspent",
        f"Spends come to {format_usage_guarantee(spent)}; {format_overrun(account.budget, spent)}.",
        "Release nothing more under it, and tell whoever relies on it. Void a spend only if "
        "nothing of it was published.",
    )


def _format_plan_overrun(finding: AuditFinding) -> FindingText:
    balance = finding.balance
    violation = balance.first_violation or balance.projected
    return FindingText(
        f"The plan does not fit {'a limit' if violation.limit else 'the budget'}",
        f"With the plan, the total is {format_usage_guarantee(violation)}; "
        f"{format_overrun(balance.session.budget, violation)}.{_format_first_violation(balance)}",
        "Drop planned releases, or give them more noise. Allocating does that in proportion.",
    )


def _format_first_violation(balance: Balance) -> str:
    if (step_index := get_schedule(balance).find_first_violating_step()) is None:
        return ""
    step = get_schedule(balance).get_step(step_index)
    row = step.row
    position = f" ({step.occurrence + 1:,} of {row.count:,})" if row.count > step.count else ""
    return f' The first that does not fit is "{row.name}"{position}.'


def _format_insufficient_noise(finding: AuditFinding) -> FindingText:
    def format_row(row: Release) -> str:
        name, actual_noise = (
            format_noise_to_apply(row.terms).split()[0],
            format_rounded_down(row.mechanism.noise_level, 6),
        )
        return (
            f'"{row.name}" claims {format_stated_guarantee(row.terms)}, which needs {name} '
            f"{format_rounded_up(row.mechanism.get_required_noise(), 6)}, but has {actual_noise}."
        )

    return FindingText(
        "Less noise than the claimed guarantee needs",
        _format_truncated_list(finding.releases, format_row, "release")
        + " The ledger charges the noise, not the claim.",
        "Raise the noise before a release is published. If it already is, state the guarantee "
        "that its noise really gives.",
    )


def _format_large_delta(finding: AuditFinding) -> FindingText:
    session = finding.balance.session
    known_count = get_record_count(session)
    records = known_count or DEFAULT_RECORD_COUNT
    size = f"{'' if known_count else 'as few as '}{pluralize(records, 'record')}"
    if known_count and session.dataset.is_size_private:
        size = "this many records"
    return FindingText(
        "δ is at or above one over the number of records" if known_count else "δ is large",
        f"δ {format_rounded_up(finding.delta)} with {size} would also be met by publishing whole "
        "records at random.",
        f"Keep the total δ at {format_nearest(suggest_delta(records))} or less"
        + ("." if known_count else ", and state the dataset's number of records."),
    )


def _format_single_repeats(finding: AuditFinding) -> FindingText:
    return FindingText(
        "A repeating release is planned only once",
        _format_truncated_list(
            finding.releases,
            lambda row: f'"{row.name}" repeats {row.repeat}, but its count is 1.',
            "release",
        ),
        "Set its count to the number of repeats, or remove the repeat.",
    )


def _format_membership_disclosure(finding: AuditFinding) -> FindingText:
    listing = _format_truncated_list(
        finding.releases, lambda row: f'"{row.name}" is randomized response.', "release"
    )
    return FindingText(
        "Randomized response does not hide who is in the data",
        f"{listing} It hides each answer, but the number of reports shows who answered, which "
        "add-remove adjacency promises to hide.",
        "Promise only that answers are hidden. Keep such releases in a session whose adjacency is "
        "replace or zero-out.",
    )


def _format_forced_spends(finding: AuditFinding) -> FindingText:
    def format_row(row: Release) -> str:
        return f'"{row.name}" was already published (reason: "{row.over_budget_reason}").'

    return FindingText(
        "A release bypassed the budget's check",
        _format_truncated_list(finding.releases, format_row, "spend"),
        "Record each release before it is published, so that the budget can still refuse it.",
    )


def _format_setting_change(change: ChangeEntry) -> str:
    description = f"{describe_change(change)} {format_attribution(change.by, change.at)}".rstrip()
    reason = f'reason: "{change.reason}"' if change.reason else "no reason given"
    return f"{description} ({reason})."


def _format_raised_cap(finding: AuditFinding) -> FindingText:
    return FindingText(
        "The cap was raised after spending began",
        _format_truncated_list(finding.changes, _format_setting_change, "raise")
        + " A cap is a guarantee only if it does not depend on results already seen.",
        "Have the new cap approved, and quote it wherever the old one was promised.",
    )


def _format_changed_dataset(finding: AuditFinding) -> FindingText:
    return FindingText(
        "Past spends were stated for other facts about the data",
        _format_truncated_list(finding.changes, _format_setting_change, "change")
        + " Earlier spends are charged by the new value, which may be less than they cost.",
        "Check each earlier release against the new value, its sensitivity included. Record any "
        "extra cost as a spend.",
    )


def _format_unapproved_changes(finding: AuditFinding) -> FindingText:
    return FindingText(
        "The plan has changed since it was approved",
        build_approval_note(finding.approval_status).text,
        "Have it approved again, or go back to the approved plan.",
    )


def _format_large_epsilon(finding: AuditFinding) -> FindingText:
    session = finding.balance.session
    threshold, audience = (
        EPSILON_WARNING_THRESHOLDS[session.dataset.audience],
        _AUDIENCE_LABELS[session.dataset.audience],
    )
    subject = "The releases come to" if finding.releases else "The budget allows"
    guarantee = format_guarantee(finding.epsilon, finding.delta) + format_per_unit_suffix(session)
    return FindingText(
        f"ε is large for {audience}",
        f"{subject} {guarantee}. Above ε {threshold}, a rule of thumb for {audience}, the "
        "guarantee alone rules out little.",
        "Lower it by releasing less or adding noise, or record why this much is needed and what "
        "else protects people.",
    )


def _format_large_user_level_epsilon(finding: AuditFinding) -> FindingText:
    session = finding.balance.session
    label, loss_text = build_user_level_row(finding.balance)
    unit_suffix = format_per_unit_suffix(session)
    return FindingText(
        f"ε is large for someone who is in every {session.budget.per}",
        f"{label}: {loss_text}. A reader may take the cap{unit_suffix} for the user-level ε.",
        "Quote both figures. Releases that read fewer periods lower this one.",
    )


def _format_missing_privacy_unit(_: AuditFinding) -> FindingText:
    return FindingText(
        "No privacy unit is stated",
        "The same ε is a strong guarantee for a person and a weak one for a single visit or click, "
        "so a reader cannot tell what is protected.",
        "Give the dataset a unit, like patient, and the max records per unit (appearances).",
    )


def _format_accountant_suggestion(finding: AuditFinding) -> FindingText:
    assert finding.recommended_balance
    session, current_usage, suggested_balance = (
        finding.balance.session,
        finding.balance.projected,
        finding.recommended_balance,
    )
    budget, rule, suggested_usage = (
        suggested_balance.session.budget,
        suggested_balance.scope.rule,
        suggested_balance.projected,
    )
    delta_clause = "" if session.budget.delta else f" and δ to {format_nearest(budget.delta)}"
    if budget.delta_reserve:
        delta_clause += f", with δ {format_rounded_up(budget.delta_reserve)} set aside,"
    current_cost = format_guarantee(current_usage.epsilon, current_usage.delta)
    suggested_cost = format_guarantee(suggested_usage.epsilon, suggested_usage.delta)
    fit_clause = ", where it fits" * (suggested_usage.fits and not current_usage.fits)
    adaptivity_note = "It allows fully adaptive composition: choose each release as you go."
    return FindingText(
        "Another accountant would fit far more",
        f"The plan costs {current_cost} under {format_accountant_name(session)}, but "
        f"{suggested_cost} under {rule.name}{fit_clause}.",
        f"Set the accountant to {rule.name}{delta_clause} before the first spend, which locks it. "
        + (
            "The first spend then freezes the plan."
            if rule.requires_fixed_plan
            else adaptivity_note
        ),
    )


_FORMATTERS: dict[FindingKind, Callable[[AuditFinding], FindingText]] = {
    "lost": _format_lost_records,
    "pending": _format_pending_edits,
    "journal": _format_journal_error,
    "overspent": _format_overspend,
    "plan-over": _format_plan_overrun,
    "noise": _format_insufficient_noise,
    "delta": _format_large_delta,
    "presence": _format_membership_disclosure,
    "forced": _format_forced_spends,
    "raised-cap": _format_raised_cap,
    "changed-dataset": _format_changed_dataset,
    "unapproved": _format_unapproved_changes,
    "single-repeat": _format_single_repeats,
    "epsilon": _format_large_epsilon,
    "lifetime": _format_large_user_level_epsilon,
    "unit": _format_missing_privacy_unit,
    "rule": _format_accountant_suggestion,
}


class ReviewFinding(NamedTuple):
    kind: FindingKind
    """A stable identifier, independent of the message text."""
    serious: bool
    """Whether the actual guarantee differs from the one that the file states."""
    title: str
    reason: str
    fix: str


def build_review_findings(findings: Sequence[AuditFinding]) -> list[ReviewFinding]:
    return [
        ReviewFinding(finding.kind, finding.kind in SERIOUS_FINDING_KINDS, *format_finding(finding))
        for finding in findings
    ]
