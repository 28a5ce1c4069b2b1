"""Field specifications and parsers for a session's name, budget and dataset."""

from collections.abc import Iterator, Mapping
from fractions import Fraction
from typing import Any

from dptui.accounting.rules import RULES, get_rule
from dptui.model.budget import MAX_ORDER, MIN_ORDER, Budget
from dptui.model.dataset import DATASET_FIELDS, Dataset
from dptui.model.limit import Limit
from dptui.model.session import NAME_FIELD, Session
from dptui.values import fields
from dptui.values.clock import parse_timezone
from dptui.values.date_ranges import CALENDAR_UNITS
from dptui.values.dates import parse_date
from dptui.values.errors import InputError, Problem
from dptui.values.fields import Field, index_fields, make_choice_field, parse_fields_or_raise
from dptui.values.numbers import format_exact, parse_number

_RULE_HELP = "The composition method. It cannot be changed after the first spend."


def _parse_order(value: object) -> Fraction:
    order = parse_number(value)
    if not MIN_ORDER <= order <= MAX_ORDER:
        raise ValueError(f"must be from 1.001 to 1e12, not {format_exact(order)}")
    return order


BUDGET_FIELDS = index_fields(
    Field(
        "delta",
        "Total δ",
        fields.parse_below_one,
        "The total δ. Keep it far below one over the number of records; 0 allows pure DP only.",
        "0",
    ),
    Field(
        "epsilon",
        "Total ε",
        fields.parse_non_negative,
        "The maximum privacy loss per privacy unit.",
    ),
    Field(
        "rho",
        "or total ρ",
        fields.parse_non_negative,
        "The budget in zCDP, instead of in ε.",
        alternative_keys=("epsilon",),
    ),
    make_choice_field("accounting", "Accountant", RULES, _RULE_HELP)._replace(
        parse=lambda name: make_choice_field("accounting", "Accountant", RULES, _RULE_HELP).parse(
            name
        )
    ),
    Field(
        "delta_reserve",
        "δ reserve",
        fields.parse_below_one,
        "The part of δ reserved for releases with their own δ (zcdp, rdp), or for "
        "additions to a frozen plan (fixed-plan). Set it before the first spend.",
        "0",
    ),
    Field(
        "order",
        "Rényi order",
        _parse_order,
        "The order α at which rdp composes releases. The first spend locks it.",
        "optimal for the plan",
        is_advanced=True,
    ),
    make_choice_field(
        "per",
        "Renews each",
        CALENDAR_UNITS,
        "The cap holds for each period's new data, so the guarantee is for one unit's records "
        "in one period. For a new allowance on the same data, add a limit that resets.",
        "never",
    ),
    Field(
        "starts",
        "Periods start",
        parse_date,
        "The first day of any one period, such as that of a financial year.",
        "with the calendar",
        is_advanced=True,
    ),
    Field(
        "timezone",
        "Time zone",
        parse_timezone,
        "The zone whose date is today, for periods, rolling windows and allowances.",
        "UTC, or like Europe/Berlin",
        is_advanced=True,
    ),
)
SETTINGS_FIELDS = {"name": NAME_FIELD, **BUDGET_FIELDS, **DATASET_FIELDS}

ALLOWANCE_FIELDS = index_fields(
    Field(
        "allowance",
        "Allowance",
        fields.parse_non_negative,
        "For a budget that renews on the same data: how much of it may be spent between resets, "
        "in its own unit. The budget still composes all releases.",
    ),
    make_choice_field(
        "resets", "Resets each", CALENDAR_UNITS, "The interval at which the allowance resets."
    ),
)


def parse_budget(raw: Mapping[str, object]) -> Budget:
    values = parse_fields_or_raise(raw, BUDGET_FIELDS)
    if "rho" in values:
        values.setdefault("accounting", next(r.name for r in RULES.values() if "rho" in r.keys))
    budget = Budget(**values)
    if problems := [*_validate_budget_keys(budget), *get_rule(budget).validate_budget(budget)]:
        raise InputError(*problems)
    return budget


def _validate_budget_keys(budget: Budget) -> Iterator[Problem]:
    if budget.epsilon is None and budget.rho is None:
        yield Problem("epsilon", "missing; a budget needs epsilon or rho")
    if budget.epsilon is not None and budget.rho is not None:
        yield Problem("rho", "give only one of epsilon and rho")
    if "delta_reserve" in get_rule(budget).keys and 0 < budget.delta_reserve >= budget.delta:
        yield Problem(
            "delta_reserve", f"must be below the budget's delta, {format_exact(budget.delta)}"
        )
    if budget.starts and not budget.per:
        yield Problem("per", "missing; starts aligns the periods, so per must give their length")


def parse_settings(raw: Mapping[str, object]) -> Session:
    """Return a session with no releases, from a flat mapping of name, budget and dataset keys.

    Raises:
        InputError: A key is unknown, missing or invalid.
    """
    values = parse_fields_or_raise(raw, SETTINGS_FIELDS | ALLOWANCE_FIELDS)
    budget = parse_budget({key: values[key] for key in BUDGET_FIELDS.keys() & values})
    dataset = Dataset(**{key: values[key] for key in DATASET_FIELDS.keys() & values})
    return Session(
        budget, values.get("name", ""), dataset, limits=_create_allowance_limits(values, budget)
    )


def _create_allowance_limits(values: Mapping[str, Any], budget: Budget) -> tuple[Limit, ...]:
    if not (missing := ALLOWANCE_FIELDS.keys() - values):
        cap = {"epsilon" if budget.rho is None else "rho": values["allowance"]}
        return (Limit("Allowance", resets=values["resets"], **cap),)
    if len(missing) == 1:
        raise InputError.for_key(
            missing.pop(), "missing; allowance and resets must be given together"
        )
    return ()
