"""Text that is rejected as new input keeps its meaning in a session file."""

from fractions import Fraction

import pytest

import dptui
from tests.support import run_cli, write_session

SESSION = """
format = 2.000
[budget]
epsilon = 900
delta = 1e-5
accounting = "rdp"

[dataset]
records = "100.000"

[[release]]
name = "Counts"
status = "planned"
epsilon = 0.01
count = 15.000
target_margin = "10%"

[[release]]
name = "Model"
status = "spent"
mechanism = "dp-sgd"
batches = "poisson"
schedule = "2 0.01 15.000"

[[alternative]]
name = "Other"
release = [{ name = "A", epsilon = 0.1, count = "15.000" }]

[calibrator]
steps = "15.000"
"""


def test_stored_session_opens_and_accepts_changes(tmp_path):
    path = write_session(tmp_path, SESSION)
    session = dptui.load(path)
    counts, model = session.releases
    assert (counts.count, counts.target_margin) == (15, Fraction(1, 10))
    assert (model.mechanism.total_steps, session.dataset.records) == (15, 100)
    assert session.alternatives[0].releases[0].count == 15
    assert run_cli("edit", path, "--name", "Counts", "--note", "x").status == 0
    assert run_cli("spend", path, "--name", "Counts").status == 0


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (("--epsilon", 1, "--count", "15.000"), "could be 15000 or 15"),
        (("--epsilon", 1, "--target-margin", "10%"), "no reference value"),
        (
            ("--mechanism", "dp-sgd", "--batches", "poisson", "--schedule", "2 0.01 15.000"),
            "could be 15000 or 15",
        ),
    ],
)
def test_same_text_is_rejected_as_new_input(tmp_path, flags, message):
    result = run_cli("add", write_session(tmp_path, SESSION), "--name", "New", *flags)
    assert (result.status, message in result.err) == (2, True)
