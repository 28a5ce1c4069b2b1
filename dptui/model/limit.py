"""An additional cap within the budget: on a tag, on a user, or on every release."""

from collections.abc import Iterator, Mapping, Sequence
from fractions import Fraction
from typing import Any, NamedTuple

from dptui.model.budget import Budget
from dptui.model.tags import Tags, parse_tag
from dptui.values import fields
from dptui.values.date_ranges import CALENDAR_UNITS
from dptui.values.errors import InputError, Problem
from dptui.values.fields import (
    Field,
    index_fields,
    make_choice_field,
    normalize_name,
    parse_fields_or_raise,
)

MAX_LIMITS = 1_000
_CAP_KEYS = ("epsilon", "rho", "share")


class Limit(NamedTuple):
    name: str
    tag: str | None = None
    by: str | None = None
    epsilon: Fraction | None = None
    rho: Fraction | None = None
    share: Fraction | None = None
    resets: str | None = None

    def covers(self, tags: Tags, *users: str | None) -> bool:
        """Whether a release with these `tags`, spent by any of `users`, counts against it."""
        matches_user = self.by is None or normalize_name(self.by) in (
            normalize_name(user or "") for user in users
        )
        return matches_user and (self.tag is None or tags.has_tag(self.tag))

    def derive_budget(self, budget: Budget) -> Budget:
        """Return a budget with this limit's cap, and the accountant, δ and periods of `budget`."""
        epsilon, rho = self.epsilon, self.rho
        if self.share is not None:
            epsilon, rho = (cap and cap * self.share for cap in (budget.epsilon, budget.rho))
        return budget._replace(epsilon=epsilon, rho=rho, order=None)

    def values(self) -> dict[str, Any]:
        """Return the keys that are set and their values, in file order."""
        return {key: value for key, value in self._asdict().items() if value is not None}


LIMIT_FIELDS = index_fields(
    Field(
        "name", "Name", fields.parse_text, "The name of the limit in balances and error messages."
    ),
    Field(
        "tag",
        "Tag",
        parse_tag,
        "It caps the releases with this tag. With no tag and no user, it caps every release.",
        "like team/finance",
    ),
    Field("by", "or user", fields.parse_text, "It caps the spends that this user records."),
    Field("epsilon", "Cap ε", fields.parse_non_negative, "The maximum total ε of those releases."),
    Field(
        "rho",
        "or cap ρ",
        fields.parse_non_negative,
        "The cap in zCDP.",
        alternative_keys=("epsilon",),
    ),
    Field(
        "share",
        "or share",
        fields.parse_rate,
        "The cap as a share of the budget, in the budget's own unit.",
        "like 25%",
        alternative_keys=("epsilon", "rho"),
    ),
    make_choice_field(
        "resets",
        "Resets each",
        CALENDAR_UNITS,
        "Makes it an allowance by the release's date. The budget itself does not reset.",
        "never",
    ),
)


def read_limit(raw: Mapping[str, object]) -> Limit:
    values = parse_fields_or_raise(raw, LIMIT_FIELDS)
    if "name" not in values:
        raise InputError.for_key("name", "missing; give the name of the limit")
    caps = [key for key in _CAP_KEYS if key in values]
    if not caps:
        raise InputError.for_key("epsilon", "missing; a limit needs epsilon, rho or share")
    if len(caps) > 1:
        raise InputError.for_key(caps[1], f"give only one of {' and '.join(caps)}")
    return Limit(**values)


def format_limit_location(limit: Limit) -> str:
    return f'limit "{limit.name}"'


def find_limit_list_problems(limits: Sequence[Limit]) -> Iterator[Problem]:
    if len(limits) > MAX_LIMITS:
        yield Problem("limit", f"a session holds at most {MAX_LIMITS:,} limits")
    names = set()
    for limit in limits:
        if normalize_name(limit.name) in names:
            yield Problem(
                "name", "is already the name of another limit", format_limit_location(limit)
            )
        names.add(normalize_name(limit.name))
