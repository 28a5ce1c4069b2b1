"""Information missing from a session, and deployment questions that no session records."""

from collections.abc import Iterator

from dptui.mechanisms.declared import DeclaredMechanism
from dptui.mechanisms.dp_ftrl import DpFtrlMechanism
from dptui.mechanisms.sensitivity import is_sensitivity_assumed
from dptui.model.release import SPENT, VOID
from dptui.model.session import Session
from dptui.presentation.blocks import Block, KeyValueList, Note
from dptui.values.formatting import pluralize

_DEPLOYMENT_QUESTIONS = (
    (
        "Other releases",
        "Is anything else from this data published, exactly or under another budget? The "
        "guarantee covers only the releases listed here.",
    ),
    (
        "Correctness",
        "Which library draws the noise, and what enforces the sensitivities and the contribution "
        "bound? Were ranges and categories chosen without looking at the data?",
    ),
    (
        "Utility and bias",
        "Are the margins good enough for the purpose, in small groups too? Do clipping, rounding "
        "or removing negative counts bias the results?",
    ),
    ("Query model", "Are results published once, or do outsiders submit their own queries?"),
    ("Trust model", "Who holds the raw data, and who is trusted to add the noise?"),
    ("Side channels", "Can timing, error messages or floating-point noise reveal the data?"),
    ("Security", "Who can reach the raw data, the random seeds and the session file?"),
    ("Data collection", "Is all of the data needed, and how long is it kept?"),
)


def build_disclosure_gap_blocks(session: Session) -> Iterator[Block]:
    if gaps := list(_find_disclosure_gaps(session)):
        yield Note("Missing from the session file behind this report:")
        yield KeyValueList(gaps)
    yield Note("A guarantee also rests on things outside any ledger. A reviewer should ask:")
    yield KeyValueList(_DEPLOYMENT_QUESTIONS)


def _find_disclosure_gaps(session: Session) -> Iterator[tuple[str, str]]:
    dataset = session.dataset
    if not dataset.unit:
        yield "Privacy unit", "Without it, a reader cannot tell who or what is protected."
    if not dataset.records:
        yield (
            "Number of records",
            "Without it, the review flags only a δ that is large for most data.",
        )
    if not dataset.audience:
        yield "Audience", "Without it, the review flags only an ε that is large for any use."
    if session.budget.rho is not None and not session.budget.delta:
        yield "δ", "Without it, ρ is not converted into ε."
    rows = [row for row in session.releases if row.status != VOID]
    if declared_count := sum(
        row.count for row in rows if isinstance(row.mechanism.innermost, DeclaredMechanism)
    ):
        yield (
            "Mechanisms",
            f"For {pluralize(declared_count, 'release')} the guarantee is only declared, so "
            "the noise and the accuracy are unknown.",
        )
    if assumed_count := sum(row.count for row in rows if is_sensitivity_assumed(row.terms)):
        yield (
            "Sensitivity",
            f"For {pluralize(assumed_count, 'release')} a sensitivity of 1 is assumed. If one "
            "record can change a result by more, the noise shown gives less privacy than is "
            "charged.",
        )
    dp_ftrl_rows = (row for row in rows if isinstance(row.mechanism.innermost, DpFtrlMechanism))
    if default_participation_count := sum(
        row.count for row in dp_ftrl_rows if "participations" not in row.terms.values()
    ):
        yield (
            "Participations",
            f"For {pluralize(default_participation_count, 'DP-FTRL tree')} one participation is "
            "assumed. If a record is in several steps of one tree, the privacy loss is higher "
            "than is charged.",
        )
    if no_margin_count := sum(
        row.count
        for row in rows
        if not row.mechanism.describe_margin(1)
        and not isinstance(row.mechanism.innermost, DeclaredMechanism)
    ):
        yield (
            "Accuracy",
            f"For {pluralize(no_margin_count, 'release')} that train a model or pick a "
            "candidate, accuracy depends on the data and is not recorded.",
        )
    if unattributed_count := sum(
        row.count for row in rows if row.status == SPENT and not (row.by and row.at)
    ):
        yield (
            "Who and when",
            f"For {pluralize(unattributed_count, 'spend')}, who recorded it or when is missing.",
        )
