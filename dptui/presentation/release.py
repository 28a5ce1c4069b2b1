"""Descriptions of one release: its guarantee, its noise and its accuracy."""

from collections.abc import Iterator
from contextlib import suppress
from fractions import Fraction

from dptui.accounting.rules import get_rule
from dptui.ledger.descriptions import format_stated_guarantee
from dptui.losses.bounds import DpGuarantee, UnsupportedBoundError
from dptui.mechanisms.additive_noise import AdditiveNoiseMechanism
from dptui.mechanisms.adjacency import ADD_REMOVE, ZERO_OUT
from dptui.mechanisms.batches import SHUFFLED
from dptui.mechanisms.privacy_parameters import PrivacyParameters
from dptui.mechanisms.sampling import SubsampledMechanism
from dptui.model.release import PLANNED, Release
from dptui.model.session import Session
from dptui.values.errors import InputError
from dptui.values.formatting import (
    format_attribution,
    format_guarantee,
    format_nearest,
    format_rounded_up,
    format_user,
    pluralize,
)
from dptui.values.memoization import memoize_on_instance
from dptui.values.rounding import Real, sqrt_decimal_up


def format_noise_summary(release: Release) -> str:
    """Return one line with the noise level and margin of error of `release`."""
    mechanism = release.mechanism
    noise_text = mechanism.describe_noise()
    if mechanism.noise_distribution:
        return f"noise {noise_text}, within {mechanism.describe_margin(None)} in 95% of draws"
    if noise_text.startswith("multiplier"):
        return f"noise {noise_text}"
    return noise_text or "a declared guarantee; its noise is not recorded"


def format_noise_to_apply(parameters: PrivacyParameters) -> str:
    """Return the noise level, rounded up (the safe direction). Empty if none is declared."""
    return parameters.mechanism.describe_noise()


def format_margin_of_error(parameters: PrivacyParameters, session: Session) -> str:
    """Return the 95% margin of error. Empty if `parameters` and `session` do not determine it."""
    reads_subset = parameters.part or parameters.disjoint
    return parameters.mechanism.describe_margin(None if reads_subset else session.dataset.records)


def format_release_sensitivity(parameters: PrivacyParameters) -> str:
    """Return the sensitivity and its norm. Empty unless the mechanism adds noise."""
    base_mechanism = parameters.mechanism.pin_noise().innermost
    if not isinstance(base_mechanism, AdditiveNoiseMechanism):
        return ""
    suffix = "" if base_mechanism.has_sensitivity else ", assumed"
    return f"{format_nearest(base_mechanism.sensitivity, 6)} ({base_mechanism.norm}{suffix})"


def get_query_guarantee(parameters: PrivacyParameters, session: Session) -> DpGuarantee | None:
    """Return the record-level (ε, δ) of one query, or None if it has none.

    If `parameters` has no δ, its privacy profile is evaluated at the budget's δ.
    """
    with suppress(InputError):
        return parameters.get_guarantee(session.dataset.adjacency, session.budget.delta)
    return None


def format_zero_out_note(parameters: PrivacyParameters, session: Session) -> str:
    """Return the cost of shuffled training under zero-out adjacency, or "" if not applicable.

    The commonly reported ε for shuffled batches holds only under that adjacency.
    """
    if session.dataset.adjacency != ADD_REMOVE or parameters.values().get("batches") != SHUFFLED:
        return ""
    try:
        cost = format_guarantee(*parameters.get_guarantee(ZERO_OUT, session.budget.delta))
    except InputError:
        cost = format_guarantee(rho=parameters.get_loss(ZERO_OUT).get_rho())
    return f"Under zero-out adjacency, with the number of records public, it would cost {cost}."


def format_unknown_size_note(parameters: PrivacyParameters) -> str:
    if "records_at_most" not in parameters.values():
        return ""
    return (
        f"Training on {parameters.part or 'a partition'} earns no amplification, as the size of "
        "that partition is not known. Give its records in place of records_at_most, or of the "
        "dataset's."
    )


@memoize_on_instance
def get_required_noise_level(parameters: PrivacyParameters) -> Real | None:
    """Return the scale or σ that the stated guarantee requires, or None if the noise suffices."""
    return parameters.mechanism.get_required_noise()


def get_native_cost(
    parameters: PrivacyParameters, session: Session
) -> tuple[Fraction | None, Fraction | None]:
    """Return the record-level (ρ, μ) of one query.

    Each is None unless `parameters` states it or the accountant uses it.
    """
    native_parameter, adjacency, rho, mu = (
        get_rule(session.budget).native_symbol,
        session.dataset.adjacency,
        None,
        None,
    )
    # The accountant may not support the mechanism of a void row.
    if "rho" in parameters.values() or native_parameter == "ρ":
        with suppress(UnsupportedBoundError, InputError):
            rho = parameters.get_loss(adjacency).get_rho()
    if "mu" in parameters.values() or native_parameter == "μ":
        with suppress(UnsupportedBoundError, InputError):
            mu = sqrt_decimal_up(parameters.get_loss(adjacency).get_mu_squared())
    return rho, mu


def format_sample_description(parameters: PrivacyParameters, session: Session) -> str:
    mechanism = parameters.mechanism
    return (
        mechanism.describe_sample(session.dataset.adjacency)
        if isinstance(mechanism, SubsampledMechanism)
        else ""
    )


def build_release_details(release: Release, session: Session) -> list[tuple[str, str]]:
    """Return the non-empty (label, value) rows that describe `release`."""
    return [(label, value) for label, value in _iter_detail_rows(release, session) if value]


def _iter_detail_rows(release: Release, session: Session) -> Iterator[tuple[str, str | None]]:
    parameters = release.terms
    yield "Mechanism", release.mechanism.label
    yield "Guarantee", _format_query_guarantee(parameters, session) + " each" * (release.count > 1)
    yield "Adjacency", format_zero_out_note(parameters, session)
    if (max_records := parameters.get_group_size(session.dataset)) > 1:
        yield "Per person", f"more, as one may have {max_records:,} records"
    yield (
        "Noise to apply" if release.status == PLANNED else "Noise",
        format_noise_to_apply(parameters),
    )
    yield "Sensitivity", format_release_sensitivity(parameters)
    if margin := format_margin_of_error(parameters, session):
        yield "Margin of error", f"{margin} in 95% of draws"
    if (required_noise := get_required_noise_level(parameters)) is not None:
        claim = format_stated_guarantee(parameters)
        yield (
            "Too little noise",
            f"its claim of {claim} needs {format_rounded_up(required_noise, 6)}",
        )
    if release.date:
        yield (
            "Date",
            f"{release.date}, then {release.repeat}" if release.repeat else str(release.date),
        )
    yield "Data window", str(release.reads or "")
    yield "Allowance of", str(release.allowance_date or "")
    yield "Tags", str(release.tags) if release.tags else ""
    yield "Reserved", "no other spend may use its budget" * release.reserved
    yield "Partition", parameters.part
    yield "Disjoint", "each query reads different people" * parameters.disjoint
    yield "Sample", format_sample_description(parameters, session)
    yield "Study", release.study
    yield "Note", release.note
    yield "Id", release.id
    yield "Spent", format_attribution(format_user(release.by, release.account), release.at)
    yield "Over budget", release.over_budget_reason
    yield "Voided", format_attribution(release.voided_by, release.voided_at)
    yield "Void because", release.void_reason


def _format_query_guarantee(parameters: PrivacyParameters, session: Session) -> str:
    """Return the guarantee of one query, starting with its native parameter if it has one."""
    epsilon, delta = get_query_guarantee(parameters, session) or (None, None)
    return (
        format_guarantee(epsilon, delta, *get_native_cost(parameters, session))
        or "set by its noise"
    )


def format_query_summary(row: Release) -> str:
    """Return the count and the stated guarantee of `row`, like "4 queries at ε 0.1"."""
    queries = pluralize(row.count, "query", "queries")
    return f"{queries} at {format_stated_guarantee(row.terms)}"
