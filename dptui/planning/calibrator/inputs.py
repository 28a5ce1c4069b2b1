"""The calibrator's input fields. A session stores their values unparsed."""

from fractions import Fraction

from dptui.mechanisms.declared import DeclaredMechanism
from dptui.mechanisms.privacy_parameters import PARAMETER_FIELDS
from dptui.mechanisms.registry import MECHANISMS
from dptui.model.tags import TAGS_FIELD
from dptui.values import fields
from dptui.values.date_ranges import DATA_WINDOW_FIELD
from dptui.values.fields import Field, index_fields, make_choice_field
from dptui.values.numbers import format_exact, parse_number


def _parse_confidence(value: object) -> Fraction:
    confidence = parse_number(value)
    if not Fraction(1, 100) <= confidence < 1:
        raise ValueError(
            f"must be from 1% to below 100%, not {format_exact(confidence)}; write it like 95%"
        )
    return confidence


WRAPPER_KEYS = ("shuffled_among", "trials", "trials_drawn")
AMPLIFIER_KEYS = ("sampling_rate", "sample_size", *WRAPPER_KEYS)
"""Keys that change the privacy loss at a fixed noise level."""
SAMPLE_KEYS = {"no": (), "poisson": ("sampling_rate",), "fixed-size": ("sample_size", "records")}
SCOPE_KEYS = ("reads", "tags")
"""Keys that select the periods and limits that a result is charged to."""
_EXCLUDED_KEYS = ("schedule", "records_at_most")
_MECHANISM_TYPES = [
    mechanism_type
    for mechanism_type in MECHANISMS.values()
    if mechanism_type is not DeclaredMechanism
]
_MECHANISM_FIELDS = {
    **{key: PARAMETER_FIELDS[key] for key in AMPLIFIER_KEYS},
    **{
        key: x
        for mechanism_type in _MECHANISM_TYPES
        for key, x in mechanism_type.fields.items()
        if key not in _EXCLUDED_KEYS
    },
}

CALIBRATOR_FIELDS = _MECHANISM_FIELDS | index_fields(
    make_choice_field(
        "mechanism",
        "Mechanism",
        (mechanism_type.name for mechanism_type in _MECHANISM_TYPES),
        "How the noise is added.",
    ),
    make_choice_field(
        "given",
        "Start from",
        ("privacy", "noise", "margin", "noise-and-epsilon"),
        "The known value; the others are computed. Gaussian noise and ε give δ.",
    ),
    make_choice_field(
        "solve_for",
        "Solve for",
        ("noise", "epsilon", "steps", "delta"),
        "The unknown of a training run. Steps are also shown as epochs.",
    ),
    _MECHANISM_FIELDS["batches"]._replace(hint="choose"),
    _MECHANISM_FIELDS["steps"]._replace(
        help="The number of training steps, or the steps in one tree for dp-ftrl."
    ),
    Field(
        "epsilon",
        "Total ε",
        fields.parse_positive,
        "The privacy loss of all queries for one record.",
    ),
    Field(
        "delta",
        "Total δ",
        fields.parse_below_one,
        "The total δ of all queries. With Laplace noise, it is used only for "
        "the comparison with Gaussian noise.",
    ),
    Field(
        "rho",
        "or total ρ",
        fields.parse_positive,
        "The zCDP loss of all queries, instead of ε.",
        alternative_keys=("epsilon",),
    ),
    PARAMETER_FIELDS["scale"]._replace(
        help="The scale of the Laplace noise, or of the noise on the scores of candidates."
    ),
    Field(
        "margin",
        "Margin ±",
        fields.parse_positive,
        "The error bound for each query. A percentage is relative to the typical value, "
        "or a proportion for randomized response. For the exponential mechanism, the bound on "
        "the best score minus the selected score.",
    ),
    Field(
        "confidence",
        "Confidence",
        _parse_confidence,
        "The probability that the error is within the margin.",
        "95%",
        is_advanced=True,
    ),
    Field(
        "count",
        "Queries",
        fields.make_integer_parser(),
        "The number of queries that share the total.",
        "1",
    ),
    make_choice_field(
        "query",
        "Query",
        ("custom", "count", "sum", "mean", "histogram", "vector"),
        "The query type, which with its bounds gives the sensitivity. Custom takes it as input.",
    ),
    PARAMETER_FIELDS["sensitivity"]._replace(
        help="One record's maximum effect on the result: L1 for Laplace, L2 for Gaussian noise.",
        hint="1",
    ),
    Field("lower", "Clip below at", parse_number, "The public lower bound on a value.", "0"),
    Field("upper", "Clip above at", parse_number, "The public upper bound on a value."),
    *(PARAMETER_FIELDS[key]._replace(is_advanced=False) for key in ("contributions", "cells")),
    Field(
        "dimensions",
        "Dimensions d",
        fields.make_integer_parser(),
        "The number of sums in the vector.",
        "1",
    ),
    Field(
        "records",
        "Records N",
        fields.make_integer_parser(),
        "The public number of records in a mean, a survey, shuffled reports or a training run.",
        "the dataset's",
    ),
    Field(
        "typical",
        "Typical value",
        parse_number,
        "A public estimate of the result, for relative error. Never use the true result.",
        "optional",
        is_advanced=True,
    ),
    Field(
        "categories",
        "Categories",
        fields.make_integer_parser(2),
        "The number of response categories, candidates or queries.",
        "2",
    ),
    Field(
        "random_answer_rate",
        "Randomization rate",
        fields.parse_proper_fraction,
        "The probability that a response is uniform over all categories, including the true one.",
        "like 50%",
    ),
    make_choice_field(
        "sampled",
        "Subsampling",
        SAMPLE_KEYS,
        "Whether the queries run on one fresh, secret sample, which amplifies privacy.",
    )._replace(is_advanced=True),
    PARAMETER_FIELDS["sampling_rate"]._replace(
        help="The probability that a record is in a batch or sample."
    ),
    PARAMETER_FIELDS["sample_size"]._replace(is_advanced=False),
    make_choice_field(
        "keys",
        "Keys",
        ("public", "private"),
        "Whether the partition keys are public. If not, only counts above a threshold are shown.",
    ),
    Field(
        "threshold_delta",
        "Threshold δ",
        fields.parse_proper_fraction,
        "The probability, over all queries, of releasing a key that only one record has.",
    ),
    Field(
        "threshold",
        "or threshold",
        fields.parse_positive,
        "The minimum noisy count at which a partition is released.",
        alternative_keys=("threshold_delta",),
    ),
    Field(
        "cell_size",
        "Cell size",
        fields.make_integer_parser(),
        "A true count, for which the probability of suppression is reported.",
        "optional",
    ),
    DATA_WINDOW_FIELD._replace(is_advanced=True),
    TAGS_FIELD._replace(is_advanced=True),
)
