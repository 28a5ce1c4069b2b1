"""Table import accepts current and former field labels as column headings."""

import pytest

from dptui.mechanisms.privacy_parameters import PARAMETER_FIELDS
from dptui.tables.headings import resolve_heading_key
from dptui.values.date_ranges import DATA_WINDOW_FIELD


@pytest.mark.parametrize(
    "field", [*PARAMETER_FIELDS.values(), DATA_WINDOW_FIELD], ids=lambda x: x.key
)
def test_label_is_recognized_as_heading(field):
    assert resolve_heading_key(field.label) == field.key


@pytest.mark.parametrize(
    ("heading", "expected"),
    [
        ("Slack δ", "delta"),
        ("Read ε at δ", "at_delta"),
        ("Noise, in words", "noise"),
        ("Out of records", "records"),
        ("Records at most", "records_at_most"),
        ("Largest batch", "max_batch_size"),
        ("Cells per record", "cells"),
        ("Values per record", "contributions"),
        ("Answers together", "together"),
        ("Trials drawn", "trials_drawn"),
        ("Part", "part"),
        ("Appearances", "appearances"),
        ("Dataset's appearances", "dataset_appearances"),
        ("Reads", "reads"),
    ],
)
def test_former_label_is_recognized_as_heading(heading, expected):
    assert resolve_heading_key(heading) == expected
