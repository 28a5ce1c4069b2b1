"""Bounds on membership inference and posterior belief, explained for non-specialists."""

from collections.abc import Iterator
from fractions import Fraction
from typing import NamedTuple

from dptui.accounting.balance import Balance, compute_lifetime_usage
from dptui.accounting.risk import (
    compute_lifetime_risk,
    compute_projected_risk,
    compute_risk_at_cap,
    compute_spent_risk,
)
from dptui.accounting.trade_off import MembershipRisk
from dptui.mechanisms.adjacency import REPLACE, ZERO_OUT
from dptui.model.release import SPENT
from dptui.model.session import Session
from dptui.presentation.balance import (
    build_user_level_row,
    format_privacy_unit,
    format_user_level_label,
)
from dptui.presentation.blocks import Block, Chart, Note, Series, Table
from dptui.services.status import get_guaranteed_adjacency
from dptui.values.formatting import format_nearest, format_percent, format_rounded_down

_ONE_PERCENT = Fraction(1, 100)
_TABULATED_FPRS = (Fraction(1, 1000), _ONE_PERCENT, Fraction(1, 10))


class RiskStage(NamedTuple):
    label: str
    risk: MembershipRisk
    is_user_level: bool = False


def compute_risk_stages(balance: Balance) -> list[RiskStage]:
    """Return the current risk, the projected one if it differs, and any user-level one."""
    risk_stages = [RiskStage("Now", compute_spent_risk(balance))]
    if balance.first_planned_index < len(balance.rows) or balance.projected != balance.spent:
        risk_stages.append(RiskStage("After the plan", compute_projected_risk(balance)))
    if balance.session.budget.per and (risk := compute_lifetime_risk(balance)) and risk.curves:
        risk_stages.append(
            RiskStage(format_user_level_label(balance).capitalize(), risk, is_user_level=True)
        )
    return risk_stages


def build_risk_view(balance: Balance) -> list[Block]:
    risk_stages = compute_risk_stages(balance)
    return [*build_risk_notes(balance, risk_stages), *build_risk_figures(balance, risk_stages)]


def build_risk_notes(balance: Balance, risk_stages: list[RiskStage]) -> Iterator[Note]:
    session = balance.session
    for label, risk, is_user_level in risk_stages:
        if risk.curves:
            yield Note(f"{label}: {_format_risk_sentence(risk, session, is_user_level)}")
        elif label == "Now" and not session.get_releases_by_status(SPENT):
            yield Note("Now: nothing has been released, so there is no risk from this ledger yet.")
        else:
            yield Note(f"{label}: the releases cost nothing, so an attacker learns nothing.")
    if session.budget.per and not compute_lifetime_usage(balance):
        label, loss_text = build_user_level_row(balance)
        yield Note(
            f"{label}: the risk is {loss_text}. An attacker could become certain.", "warning"
        )


def _format_risk_sentence(risk: MembershipRisk, session: Session, is_user_level: bool) -> str:
    unit, period_unit = session.dataset.unit or "person", session.budget.per
    period_clause = f" of one {period_unit}" if period_unit and not is_user_level else ""
    if get_guaranteed_adjacency(session) in (REPLACE, ZERO_OUT):
        hypothesis = f"a guess about one {unit}'s data{period_clause} is right"
        test_template = "At a 1% false-positive rate, an inference attack confirms {} true guesses."
    else:
        hypothesis = f"one particular {unit} is in the data{period_clause}"
        test_template = (
            "At a 1% false-positive rate, membership inference finds {} those in the data."
        )
    posterior_bound, tpr = (
        format_percent(risk.compute_posterior_bound()),
        format_percent(risk.compute_tpr(_ONE_PERCENT)),
    )
    if posterior_bound == "100%":
        posterior_clause = "could become all but certain"
    else:
        posterior_clause = f"can become at most {posterior_bound} sure"
        if risk.failure_probability:
            probability = _format_failure_probability(risk.failure_probability)
            posterior_clause += f", except with probability {probability}"
    detected = "up to all" if tpr == "100%" else f"at most {tpr} of"
    test_sentence = test_template.format(detected)
    return f"an attacker who is 50% sure that {hypothesis} {posterior_clause}. {test_sentence}"


def _format_failure_probability(failure_probability: float) -> str:
    """Return `failure_probability` as a percentage or as "1 in N", rounded up."""
    if failure_probability > 0.1:
        return format_percent(failure_probability)
    reciprocal = format_rounded_down(1 / Fraction(failure_probability), 2)
    return f"1 in {int(reciprocal):,}" if reciprocal.isdigit() else f"1 in {reciprocal}"


def build_risk_figures(balance: Balance, risk_stages: list[RiskStage]) -> Iterator[Block]:
    """Yield the risk table, the trade-off curve and their assumptions."""
    budget, rule = balance.scope.budget, balance.scope.rule
    rows = [*risk_stages, RiskStage("Budget used up", compute_risk_at_cap(budget))]
    yield Note(
        "The posterior belief bound is how sure an attacker who starts at 50% can become. The "
        "true-positive rate (TPR) is how often the best membership inference attack detects a "
        "person, at a false-positive rate (FPR) of 0.1%, 1% or 10%. Random guessing has a TPR "
        "equal to its FPR."
    )
    yield Table(
        ("At most", "Posterior belief", "TPR at 0.1% FPR", "at 1%", "at 10%"),
        [
            (
                label,
                format_percent(risk.compute_posterior_bound()),
                *(format_percent(risk.compute_tpr(fpr)) for fpr in _TABULATED_FPRS),
            )
            for label, risk, _ in rows
        ],
    )
    yield _build_trade_off_chart([stage for stage in risk_stages if stage.risk.curves] or rows[-1:])
    if rule.requires_fixed_plan:
        scope = "any plan that is fixed in advance and fits"
    else:
        scope = "any releases that fit, even if each is chosen adaptively, after seeing the last"
    if budget.per:
        scope += f", for one {format_privacy_unit(balance.session)}"
    failure_probability = max(risk.failure_probability for _, risk, _ in rows)
    failure_clause = ""
    if failure_probability:
        probability = _format_failure_probability(failure_probability)
        failure_clause = f" The belief bound holds except with probability {probability}."
    yield Note(
        f"These are worst cases, derived from {rule.risk_source}, for an attacker who "
        f"already knows everyone else's data. The last row covers {scope}; the others take the "
        f"releases as given.{failure_clause} No ε hides facts about people in general.",
        "muted",
    )


def _build_trade_off_chart(risk_stages: list[RiskStage]) -> Chart:
    series = [Series("guessing", [(0, 0), (100, 100)], "limit")]
    for label, risk, _ in risk_stages:
        series.append(
            Series(label.lower(), [(100 * x, 100 * y) for x, y in risk.compute_roc_points()])
        )
    tpr_percent = float(100 * risk_stages[-1].risk.compute_tpr(_ONE_PERCENT))
    series.append(Series("1% FPR", [(1, tpr_percent)], "marker"))
    return Chart(
        "True-positive rate (y) against false-positive rate (x)",
        series,
        _format_percent_tick,
        _format_percent_tick,
    )


def _format_percent_tick(value: float) -> str:
    return f"{format_nearest(value, 3)}%"
