"""Input field specifications and parsers, shared by files, flags, forms, tables and help."""

import re
import unicodedata
from collections.abc import Callable, Iterable, Mapping
from datetime import date
from fractions import Fraction
from functools import lru_cache
from typing import Any, NamedTuple
lazy from difflib import get_close_matches
lazy from uuid import UUID

from dptui.values.errors import InputError, Problem
from dptui.values.input_limits import MAX_COUNT, MAX_TEXT_LENGTH
from dptui.values.numbers import (
    StoredText,
    format_exact,
    is_percentage,
    parse_number,
    reject_ambiguous_integer,
)

type ValueParser = Callable[[object], Any]
"""Converts an entered or stored value to its type, or raises ValueError with the cause."""


class Field(NamedTuple):
    """The specification of one input. Table import accepts `key` and `label` as headings."""

    key: str
    label: str
    parse: ValueParser
    help: str
    hint: str = ""
    """Placeholder text: the default value or an example."""
    choices: tuple[str, ...] = ()
    alternative_keys: tuple[str, ...] = ()
    """Mutually exclusive keys. A form clears them when this field is filled in."""
    is_advanced: bool = False
    """Whether a form hides the field until it is expanded or has a value."""


type Fields = Mapping[str, Field]


def index_fields(*fields: Field) -> dict[str, Field]:
    return {field.key: field for field in fields}


def make_choice_field(
    key: str, label: str, choices: Iterable[str], help: str, hint: str = ""
) -> Field:
    """Return a field that accepts one of `choices`, ignoring case and word separators."""
    options = tuple(choices)

    def parse(value: object) -> str:
        if value in options:
            return str(value)
        option = normalize_key(parse_text(value)).replace("_", "-")
        if option not in options:
            raise ValueError(
                f'"{value}" is not one of {", ".join(options)}{format_suggestion(option, options)}'
            )
        return option

    return Field(key, label, parse, help, hint, options)


def parse_text(value: object) -> str:
    """Return `value` as stripped, NFC-normalized text, or raise ValueError."""
    # UUID is tested last, so that plain text does not import its module.
    is_text = isinstance(value, str | int | date) or isinstance(value, UUID)  # noqa: SIM101
    if not is_text or isinstance(value, bool):
        raise ValueError("must be text in quotes")
    stripped = str(value).strip()
    if len(stripped) > MAX_TEXT_LENGTH:
        raise ValueError(f"may have at most {MAX_TEXT_LENGTH:,} characters")
    if stripped.isascii():
        return stripped
    if re.search("[\ud800-\udfff]", stripped):
        raise ValueError("contains bytes that are not UTF-8 text")
    return unicodedata.normalize("NFC", stripped)


def normalize_name(name: str) -> str:
    """Return a comparison key for `name` that ignores case, spacing and invisible characters."""
    if not name.isascii():
        name = unicodedata.normalize("NFKC", name)
        name = "".join(character for character in name if unicodedata.category(character) != "Cf")
    return " ".join(name.casefold().split())


def is_placeholder_reason(reason: str) -> bool:
    """Return whether `reason` is a placeholder like "n/a", which cannot justify an overspend."""
    placeholders = "|n|no|na|nan|nil|none|null|false|tbd|todo|unknown|nein|non|ka"
    placeholders += "|not(applicable|needed|over.*)"
    return bool(re.fullmatch(placeholders, "".join(filter(str.isalpha, reason.lower()))))


def parse_boolean(value: object) -> bool:
    literal = str(value).strip().lower()
    if literal not in ("true", "yes", "false", "no"):
        raise ValueError(f'"{value}" is neither true nor false')
    return literal in ("true", "yes")


def _make_number_parser(
    predicate: Callable[[int, int], bool], requirement: str
) -> Callable[[object], Fraction]:
    def parse(value: object) -> Fraction:
        number = parse_number(value)
        if not predicate(number.numerator, number.denominator):
            raise ValueError(f"must be {requirement}, not {format_exact(number)}")
        return number

    return parse


parse_non_negative = _make_number_parser(lambda numerator, _: numerator >= 0, "zero or more")
parse_positive = _make_number_parser(lambda numerator, _: numerator > 0, "above zero")
parse_below_one = _make_number_parser(
    lambda numerator, denominator: 0 <= numerator < denominator, "at least 0 and below 1"
)
parse_proper_fraction = _make_number_parser(
    lambda numerator, denominator: 0 < numerator < denominator, "above 0 and below 1 (100%)"
)
parse_rate = _make_number_parser(
    lambda numerator, denominator: 0 < numerator <= denominator, "above 0 and at most 1 (100%)"
)


def make_integer_parser(minimum: int = 1, maximum: int = MAX_COUNT) -> Callable[[object], int]:
    """Return a parser of integers in [`minimum`, `maximum`]."""
    parse = _make_number_parser(
        lambda numerator, denominator: denominator == 1 and minimum <= numerator <= maximum,
        f"a whole number from {minimum} to {maximum:,}",
    )

    def parse_integer(value: object) -> int:
        reject_ambiguous_integer(value)
        return parse(value).numerator

    return parse_integer


def parse_absolute_margin(value: object) -> Fraction:
    """Parse a positive margin in the units of the result. Only stored text may be a percentage."""
    margin = parse_positive(value)
    if is_percentage(value) and not isinstance(value, StoredText):
        raise ValueError(
            f'"{str(value).strip()}" is a percentage with no reference value; '
            "give the margin in the units of the result"
        )
    return margin


@lru_cache(maxsize=1024)
def normalize_key(key: str) -> str:
    """Return `key` in lower case, stripped, with its words joined by underscores."""
    return "_".join(key.lower().replace("-", " ").split())


def make_unknown_key_problem(key: str, known_keys: Iterable[str]) -> Problem:
    known_keys = list(known_keys)
    suggestion = (
        format_suggestion(normalize_key(key), known_keys)
        or f"; the keys are {', '.join(known_keys)}"
    )
    return Problem(key, f"unknown key{suggestion}")


def format_suggestion(word: str, candidates: Iterable[str], min_similarity: float = 0.6) -> str:
    """Return a message suffix that suggests the closest of `candidates`, or "" if none is close."""
    matches = get_close_matches(word[:100], list(candidates), n=1, cutoff=min_similarity)
    return f'; did you mean "{matches[0]}"?' if matches else ""


def parse_fields(raw: Mapping[str, object], fields: Fields) -> tuple[dict[str, Any], list[Problem]]:
    """Parse each value of `raw` with its field. None and blank text count as absent.

    Args:
        raw: Unparsed values by key. Keys are matched after `normalize_key`.
        fields: The accepted fields by key.

    Returns:
        The parsed values, and a problem for each unknown key, duplicate key or invalid value.
    """
    values: dict[str, Any] = {}
    problems = []
    for key, value in raw.items():
        field = fields.get(key) or fields.get(normalize_key(key))
        if field is None:
            problems.append(make_unknown_key_problem(key, fields))
        elif field.key in values:
            problems.append(Problem(field.key, "is given twice; keep one"))
        elif value is not None and not (isinstance(value, str) and not value.strip()):
            try:
                values[field.key] = field.parse(value)
            except ValueError as error:
                problems.append(Problem(field.key, str(error)))
    return values, problems


def parse_fields_or_raise(raw: Mapping[str, object], fields: Fields) -> dict[str, Any]:
    """Return the values that `parse_fields` parses, or raise InputError with all its problems."""
    values, problems = parse_fields(raw, fields)
    if problems:
        raise InputError(*problems)
    return values


def format_value(value: object) -> str:
    """Format `value` as text that its field parses back to an equal value."""
    if isinstance(value, bool):
        return str(value).lower()
    if isinstance(value, Fraction):
        return format_exact(value)
    if isinstance(value, date):
        return value.isoformat()
    return "" if value is None else str(value)
