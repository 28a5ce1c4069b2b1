"""The planner's input fields. A session stores their values unparsed."""

import re
from fractions import Fraction

from dptui.values import fields
from dptui.values.fields import Field, ValueParser, index_fields, make_choice_field
from dptui.values.numbers import format_exact, parse_number

_MAX_LIST_LENGTH = 100


def _parse_fold(value: object) -> Fraction:
    fold = parse_number(value)
    if fold <= 1:
        raise ValueError(
            f"must be above 1, not {format_exact(fold)}; 2 means within a factor of two"
        )
    return fold


def _make_list_parser(parse_item: ValueParser) -> ValueParser:
    """Return a parser of one or more values, such as "14, 40, 120", into a tuple."""

    def parse_segment(segment: str) -> list[object]:
        try:
            return [parse_item(segment)]
        except ValueError:
            tokens = re.split(r"[,;\s]+", segment)
            if len(tokens) == 1 or re.fullmatch(r"\d{1,3},\d{3}", segment):  # ambiguous comma
                raise
            return list(map(parse_item, tokens))

    def parse_list(value: object) -> tuple[object, ...]:
        segments = re.split(r",\s", fields.parse_text(value).removesuffix(","))
        values = tuple(item for segment in segments for item in parse_segment(segment.strip()))
        if len(values) > _MAX_LIST_LENGTH:
            raise ValueError(f"may list at most {_MAX_LIST_LENGTH} values")
        return values

    return parse_list


PLANNER_FIELDS = index_fields(
    make_choice_field(
        "solve_for",
        "Solve for",
        ("error", "epsilon", "subjects", "quantities", "prior"),
        "The variable of f = d/(εN) to compute from the others.",
    ),
    Field(
        "quantities",
        "Quantities d",
        fields.make_integer_parser(),
        "The number of noisy values released, including any noisy count.",
    ),
    Field(
        "epsilon",
        "Total ε",
        fields.parse_positive,
        "The privacy loss of all quantities for one person.",
    ),
    Field(
        "subjects",
        "Subjects N",
        _make_list_parser(fields.make_integer_parser()),
        "The number of people in each mean. For disjoint cohorts, list each size.",
        "like 20, or 14, 40, 120",
    ),
    make_choice_field(
        "range",
        "Prior given as",
        ("fold", "fold-range", "linear"),
        "A fold, or the two ends of a fold range, in which errors are ratios; or the two ends of "
        "a linear range, in which they are differences.",
    ),
    Field(
        "prior_fold",
        "Prior fold k",
        _make_list_parser(_parse_fold),
        "The ratio of the public range's bounds: 1/4 to 4 is 16-fold. List one for each "
        "quantity if they differ.",
    ),
    Field(
        "prior_low",
        "Range from",
        _make_list_parser(parse_number),
        "The public lower bound, or one for each quantity.",
    ),
    Field(
        "prior_high",
        "Range to",
        _make_list_parser(parse_number),
        "The public upper bound, or one for each quantity.",
    ),
    Field(
        "fold_error",
        "Target fold-error",
        _parse_fold,
        "The target average error of a mean, as a factor.",
        "like 1.5",
    ),
    Field(
        "error",
        "Target error ±",
        fields.parse_absolute_margin,
        "The target average absolute error of a mean, in a linear range.",
    ),
    Field(
        "f",
        "or target ratio f",
        fields.parse_positive,
        "The noise-to-signal ratio: the mean error divided by the prior's span.",
        "like 0.1",
        alternative_keys=("fold_error", "error"),
    ),
    Field(
        "expected",
        "Expected value",
        _make_list_parser(parse_number),
        "A public estimate of the typical value, to check the range for clipping.",
        "optional",
    ),
    Field(
        "spread",
        "Subject spread",
        _make_list_parser(fields.parse_positive),
        "The standard deviation between subjects: a factor in a fold range, else an amount.",
        "span / 6",
        is_advanced=True,
    ),
    Field(
        "delta",
        "δ",
        fields.parse_below_one,
        "The δ used to compare Gaussian noise with Laplace noise.",
        "optional",
        is_advanced=True,
    ),
)
