"""The dialog that creates a session: its budget, renewal policy and prior spend."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from copy import replace
from pathlib import Path
from typing import ClassVar

from textual.binding import Binding, BindingType

from dptui.accounting.balance import Balance
from dptui.accounting.measures import GdpMeasure
from dptui.accounting.rules import get_rule
from dptui.accounting.settings import SETTINGS_FIELDS
from dptui.model.budget import Budget
from dptui.model.dataset import Dataset
from dptui.model.limit import LIMIT_FIELDS, read_limit
from dptui.model.release import RELEASE_FIELDS
from dptui.model.session import Session
from dptui.presentation.balance import format_budget_cap
from dptui.presentation.blocks import Block, Note
from dptui.services.changes import create_audit_info
from dptui.services.spending import record_prior_spend
from dptui.storage import files
from dptui.storage.rewrite import serialize_session
from dptui.tui.dialogs.form_dialog import FormDialog, describe_plan_projection
from dptui.tui.dialogs.paths import find_unused_path, make_path_field, parse_path_field
from dptui.tui.dialogs.settings import (
    build_budget_delta_warnings,
    build_settings_fields,
    parse_settings_form,
)
from dptui.tui.widgets.form import Values
from dptui.values.errors import InputError, Problem
from dptui.values.fields import Field, Fields, index_fields, make_choice_field

_NEVER, _NEW_DATA, _SAME_DATA = "no", "on new data", "on the same data"
_RENEWAL_HELP = {
    _NEVER: "One budget for all time. If it renews every month or year, choose whether that is for "
    "newly collected data, or for more queries on the same data.",
    _NEW_DATA: "Each period's data gets the whole budget. The guarantee is then for a person's "
    "records in one period, and the user-level ε over all periods is higher.",
    _SAME_DATA: "Loss on the same data composes over time. So the total is the cap for all time, "
    "and an allowance says how much of it each period may use.",
}
_PRIOR_SPEND_PREFIX, _ALLOWANCE_PREFIX = "spent_", "allowed_"
"""Key prefixes of the prior-spend fields and the allowance fields."""


def _make_prefixed_field(
    prefix: str, field: Field, label: str, help_text: str, hint: str = ""
) -> Field:
    return Field(prefix + field.key, label, field.parse, help_text, hint, field.choices)


_PERIOD_FIELD = make_choice_field(
    "per", "Every", SETTINGS_FIELDS["per"].choices, "How long a period is."
)
_ALLOWANCE_FIELDS = {
    unit: _make_prefixed_field(
        _ALLOWANCE_PREFIX,
        LIMIT_FIELDS[unit],
        f"Allowance {symbol}",
        "The maximum loss in one period.",
    )
    for unit, symbol in (("epsilon", "ε"), ("rho", "ρ"))
}
_PRIOR_SPEND_HELP = (
    "What has been published from this data before. It becomes the first spend, which locks the "
    "accountant and the adjacency."
)
_PRIOR_SPEND_FIELDS = {
    key: _make_prefixed_field(_PRIOR_SPEND_PREFIX, RELEASE_FIELDS[key], *texts)
    for key, *texts in (
        ("epsilon", "Spent already, ε", _PRIOR_SPEND_HELP, "nothing"),
        ("rho", "Spent already, ρ", _PRIOR_SPEND_HELP, "nothing"),
        ("mu", "Spent already, μ", _PRIOR_SPEND_HELP, "nothing"),
        ("delta", "with δ", "The δ of those earlier releases, in all.", "0"),
        ("date", "up to", "The date of the last of those releases.", "today"),
    )
}


class NewSessionDialog(FormDialog[Path]):
    BINDINGS: ClassVar[list[BindingType]] = [Binding("enter", "submit", "create", priority=True)]

    def __init__(self, path: Path | None = None) -> None:
        values = {
            "accounting": Budget().accounting,
            "adjacency": Dataset().adjacency,
            "renews": _NEVER,
            "per": "year",
            "file": str(path or find_unused_path("budget", ".toml")),
        }
        super().__init__(
            "New session", index_fields(make_path_field("Where the session is saved.")), values
        )

    def get_fields(self, values: Values) -> Fields:
        """Order the fields: budget, renewal, prior spend, dataset, file."""
        settings = build_settings_fields(_convert_to_settings(values))
        dataset = {key: settings.pop(key) for key in Dataset._fields}
        del settings["per"]
        extra_fields = index_fields(
            *_build_renewal_fields(values), *_build_prior_spend_fields(values)
        )
        return {**settings, **extra_fields, **dataset, **self._fields}

    def build_preview(self, values: Values) -> Iterator[Block]:
        balance = Balance(_build_session(values))
        yield Note(f"A budget of {format_budget_cap(balance)}.", "good")
        if balance.session.has_spend_history:
            yield describe_plan_projection(balance)
        yield from build_budget_delta_warnings(balance.session)

    async def submit(self, values: Values) -> Path:
        text, path = serialize_session(_build_session(values)), parse_path_field(values, ".toml")
        files.create_file(path, text)
        return path


def _build_renewal_fields(values: Values) -> Iterator[Field]:
    renewal = values["renews"]
    yield make_choice_field("renews", "Does it renew?", _RENEWAL_HELP, _RENEWAL_HELP[renewal])
    if renewal != _NEVER:
        yield _PERIOD_FIELD
    if renewal == _SAME_DATA:
        yield _ALLOWANCE_FIELDS["rho" if values.get("rho") else "epsilon"]


def _build_prior_spend_fields(values: Values) -> Iterator[Field]:
    """Yield the prior-spend fields in the budget's unit, and any other unit that has a value."""
    rule = get_rule(Budget(accounting=values["accounting"]))
    budget_unit = "mu" if rule.measure is GdpMeasure else "rho" if values.get("rho") else "epsilon"
    prior_values = _extract_prefixed_values(_PRIOR_SPEND_PREFIX, values)
    yield from (
        _PRIOR_SPEND_FIELDS[key]
        for key in ("epsilon", "rho", "mu")
        if key == budget_unit or key in prior_values
    )
    if prior_values:
        yield _PRIOR_SPEND_FIELDS["delta"]
    if prior_values and values["renews"] != _NEVER:
        yield _PRIOR_SPEND_FIELDS["date"]


def _extract_prefixed_values(prefix: str, values: Values) -> dict[str, str]:
    return {
        key.removeprefix(prefix): text
        for key, text in values.items()
        if text and key.startswith(prefix)
    }


def _convert_to_settings(values: Values) -> Values:
    return {**values, "per": values.get("per", "") if values["renews"] == _NEW_DATA else ""}


def _build_session(values: Values) -> Session:
    session = parse_settings_form(_convert_to_settings(values))
    if prior_values := _extract_prefixed_values(_PRIOR_SPEND_PREFIX, values):
        with _prefix_error_keys(_PRIOR_SPEND_PREFIX, prior_values):
            session = record_prior_spend(session, prior_values, create_audit_info())
    if values["renews"] == _SAME_DATA:
        unit = "rho" if session.budget.rho else "epsilon"
        if not (allowance := values.get(_ALLOWANCE_PREFIX + unit)):
            raise InputError.for_key(_ALLOWANCE_PREFIX + unit, "missing")
        with _prefix_error_keys(_ALLOWANCE_PREFIX, [unit]):
            period = values["per"]
            limit = read_limit({"name": f"Each {period}", "resets": period, unit: allowance})
        session = replace(session, limits=(limit,))
    return session


@contextmanager
def _prefix_error_keys(prefix: str, keys: Iterable[str]) -> Iterator[None]:
    """Prefix the keys of an `InputError`, so it is not shown on the budget's own fields.

    A problem whose key is not in `keys` is assigned to the first of them.
    """
    field_keys = list(keys)
    try:
        yield
    except InputError as error:
        raise InputError(
            *(
                Problem(prefix + (key if key in field_keys else field_keys[0]), message)
                for key, message, _ in error.problems
            )
        ) from None
