import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from dptui.storage import document
from dptui.storage.document import SessionDocument
from dptui.values.errors import InputError
from tests.support import build_session_toml

RUN = {"mechanism": "dp-sgd", "noise_multiplier": 1, "batch_size": 10, "steps": 5}
TEXT = build_session_toml(
    {"epsilon": 5},
    {"epsilon": 0.1, "id": "x"},
    {"epsilon": 0.2, "name": "twin"},
    {"epsilon": 0.2, "name": "twin"},
    {**RUN, "batches": "poisson"},
    records=100,
)
TYPED = [
    *("[[Release]]", "[[release]]", "[release.more]", "[[frozen]]", "release = []", "\ufeff"),
    *('note = """', '"""', "'''", "# '''", 'id = "x"', "count = 3", "records = 50", "", "x = ["),
    TEXT[TEXT.index("[[release]]") :].split("\n\n")[0],
    '[[Release]]\nname = "n"\nstatus = "spent"\nepsilon = 1',
]


def get_parse_result(text, previous=None):
    try:
        return SessionDocument(text, previous).session
    except InputError as error:
        return str(error)


@settings(max_examples=200)
@given(
    st.lists(st.tuples(st.integers(0, 40), st.integers(0, 1), st.sampled_from(TYPED)), max_size=3)
)
def test_incremental_parse_matches_full_parse(edits):
    lines = TEXT.split("\n")
    for index, replaced, line in edits:
        lines[index : index + replaced] = [line]
    text = "\n".join(lines)
    assert get_parse_result(text, SessionDocument(TEXT)) == get_parse_result(text)


def test_record_count_change_applies_to_unchanged_rows():
    session = get_parse_result(TEXT.replace("records = 100", "records = 50"), SessionDocument(TEXT))
    assert session.releases[-1].terms.mechanism.innermost.records == 50


def test_identical_rows_stay_two_rows():
    session = get_parse_result(TEXT + "# edited\n", SessionDocument(TEXT))
    assert len({row.serial for row in session.releases}) == 4


@pytest.mark.parametrize("rows", [10, 300])
def test_incremental_parse_cost_is_independent_of_ledger_size(monkeypatch, rows):
    previous = SessionDocument(build_session_toml({"epsilon": 5}, *[{"epsilon": 0.001}] * rows))
    parse, parsed = document.parse_toml, []
    monkeypatch.setattr(document, "parse_toml", lambda text: parsed.append(text) or parse(text))
    text = previous.text + '\n[[release]]\nname = "new"\nstatus = "spent"\nepsilon = 1\n'
    assert len(SessionDocument(text, previous).session.releases) == rows + 1
    assert "".join(parsed).count("[[release]]") == 2
