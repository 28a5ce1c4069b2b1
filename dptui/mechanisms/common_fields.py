"""Input fields that several mechanisms share."""

from dptui.values import fields
from dptui.values.fields import Field

EPSILON_FIELD = Field(
    "epsilon",
    "Privacy loss ε",
    fields.parse_non_negative,
    "The ε of each query. Lower is more private.",
)
DELTA_FIELD = Field(
    "delta",
    "Delta δ",
    fields.parse_below_one,
    "The δ of each query. For a release given by its noise, the δ at which ε is computed.",
)
RHO_FIELD = Field(
    "rho", "zCDP loss ρ", fields.parse_non_negative, "The zCDP guarantee of each query."
)
AT_DELTA_FIELD = Field(
    "at_delta",
    "Conversion δ",
    fields.parse_proper_fraction,
    "The δ at which basic composition converts ρ, μ or shuffled reports to an ε. It is "
    "charged in addition to the release's δ.",
    is_advanced=True,
)
SENSITIVITY_FIELD = Field(
    "sensitivity",
    "Sensitivity",
    fields.parse_positive,
    "The maximum change in the result from one record: L1 for Laplace, L2 for Gaussian noise. "
    "A release that is given by its scale or σ needs it; that of a count is 1.",
    "1 for a count",
)
NOISE_MULTIPLIER_FIELD = Field(
    "noise_multiplier",
    "Noise multiplier",
    fields.parse_positive,
    "The σ of the noise on each step, divided by the clipping norm.",
)
STEPS_FIELD = Field("steps", "Steps", fields.make_integer_parser(), "The number of training steps.")
SAMPLING_RATE_FIELD = Field(
    "sampling_rate",
    "Sampling rate",
    fields.parse_rate,
    "The probability that each record is in the Poisson sample, or in one DP-SGD batch.",
)
RECORDS_FIELD = Field(
    "records",
    "Input record count",
    fields.make_integer_parser(),
    "The number of records that a batch or sample is drawn from. On a partition, its size.",
    "the dataset's",
)
