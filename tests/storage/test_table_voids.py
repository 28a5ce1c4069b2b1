"""The void of a spent [[release]] table is stored in that table."""

import pytest

import dptui
from tests.support import build_session_toml, run_cli, write_session

pytestmark = pytest.mark.filterwarnings("ignore::dptui.JournalWarning")
TEXT = build_session_toml({"epsilon": 2}, {"name": "Earlier", "status": "spent", "epsilon": 0.25})


@pytest.fixture
def path(tmp_path):
    path = write_session(tmp_path, TEXT)
    assert (
        'Voided "Earlier"' in run_cli("void", path, "--name", "Earlier", "--reason", "unsent").out
    )
    assert dptui.status(path)["epsilon_spent"] == 0
    return path


@pytest.mark.parametrize("keeps_voided_row", [True, False])
def test_row_typed_again_is_charged(path, keeps_voided_row):
    text = path.read_text()
    start, end = text.index("[[release]]"), text.index("# dptui adds")
    row = TEXT[TEXT.index("[[release]]") :]
    path.write_text(text[:start] + row + text[start if keeps_voided_row else end :])
    dptui.spend(path, "next", epsilon=1)
    assert dptui.status(path)["epsilon_spent"] == 1.25


def test_reverted_void_is_charged_until_explicit_restore(path):
    path.write_text(TEXT)
    dptui.spend(path, "next", epsilon=1)
    assert dptui.status(path)["epsilon_spent"] == 1.25
    assert [x.message for x in dptui.verify(path).findings] == ['The void of "Earlier" is missing']
    dptui.restore(path)
    assert (dptui.status(path)["epsilon_spent"], dptui.verify(path).ok) == (1, True)
