import difflib
import re
from copy import replace
from fractions import Fraction

import pytest
from hypothesis import given
from hypothesis import strategies as st

from dptui.model.budget import Budget
from dptui.model.records import ChangeEntry
from dptui.model.release import read_release
from dptui.model.tags import Tags
from dptui.storage.document import SessionDocument
from dptui.storage.rewrite import rewrite_document, serialize_session
from dptui.storage.toml import edits
from dptui.values.errors import SaveError
from tests.support import parse_session

HEADINGS = """\
# Approved by the board.
format = 2
name = 'Clinic'

[budget]
epsilon = 5.00  # the cap
delta   = 1E-6

# About a.
[[release]]
name = "a"
status = "planned"
epsilon = "7/20"  # per quarter
count = 4
# Also about a.

# ---- later ----

[[release]]  # the second
  name = "b"
  status = " Planned "
  epsilon = "0,1"

[[release]]
name = "c"
status = "planned"
epsilon = 1_0e-2

# The end.
"""
INLINE = """\
format = 2
name = "Clinic"
budget = { epsilon = 5.00, delta=1E-6 }  # the cap
release = [  # the rows
    # About a.
    { name = "a", status = "planned", epsilon = "7/20", count = 4 },  # per {quarter}

    # ---- later ----

    { name = "b", status = "planned", epsilon = "0,1", note = "}, {" },
    {name="c",status="planned",epsilon=1_0e-2},
]
# The end.
"""
ONE_LINE = """\
format = 2
budget = {epsilon = 5, delta = 1e-6}
dataset = {}
release = [{name = "a", status = "planned", epsilon = "7/20", count = 4}, \
{name = "b", status = "planned", epsilon = 0.1}, {name = "c", status = "planned", epsilon = 0.1}]
change = []
"""
ROWS = HEADINGS[HEADINGS.index("# About a.") :]
DOTTED = (
    'format = 2\nbudget.epsilon = 5.00  # the cap\nname = "x"\n"budget" . delta = 1E-6\n\n' + ROWS
)
LONG_STRINGS = HEADINGS.replace(
    "count = 4\n",
    'count = 4\nnote = """\n[[release]]\ncount = 9 \\"""\n\n# no comment"""\n',
).replace('  name = "b"\n', "  name = \"b\"\n  note = '''\n[budget]\nepsilon = 1'''\n")
ARRAY_STYLES = {
    "headings": HEADINGS,
    "CRLF and a byte-order mark": "\ufeff" + HEADINGS.replace("\n", "\r\n"),
    "inline tables": INLINE,
    "inline tables with CRLF": INLINE.replace("\n", "\r\n"),
    "one line": ONE_LINE,
    "dotted keys": DOTTED,
    "long strings": LONG_STRINGS,
    "capitals and quotes": HEADINGS.replace("[[release]]", '[[ "Release" ]]')
    .replace("[budget]", "[BUDGET]")
    .replace("epsilon", "'Epsilon'"),
    "budget last": "format = 2\n\n" + ROWS + "[budget]\nepsilon = 5\ndelta = 1e-6\n",
    "no blank lines": re.sub("\n+", "\n", HEADINGS),
}
parametrize_styles = pytest.mark.parametrize("text", ARRAY_STYLES.values(), ids=ARRAY_STYLES)


def build_row(name="d", **keys):
    return read_release({"name": name, "status": "planned", "epsilon": "0.2", **keys})


def replace_rows(session, *rows):
    return session.with_releases(rows)


def append_row(session):
    return replace_rows(session, *session.releases, build_row())


def edit_first_row(session, **keys):
    return replace_rows(session, replace(session.releases[0], **keys), *session.releases[1:])


def apply_operations(text, *operations):
    """The text after these operations, checked against a parse of the whole of it."""
    document, removed = SessionDocument(text), {}
    for operation in operations:
        session = operation(document.session)
        document = rewrite_document(document, session, removed)
        assert parse_session(document.text) == session
    return document.text


def diff_lines(old, new):
    lines = difflib.unified_diff(old.splitlines(True), new.splitlines(True), n=0)
    return [line.rstrip("\r\n") for line in list(lines)[2:] if not line.startswith("@")]


@parametrize_styles
def test_a_new_row_only_adds_text(text):
    new = apply_operations(text, append_row)
    characters = iter(new)
    assert all(character in characters for character in text)
    assert ("\r" in text) == (new.count("\r\n") == new.count("\n"))


@parametrize_styles
def test_a_changed_value_is_all_that_changes(text):
    new = apply_operations(text, lambda session: edit_first_row(session, count=7))
    assert new == text.replace("count = 4", "count = 7")


@parametrize_styles
def test_a_changed_cap_is_all_that_changes(text):
    new = apply_operations(
        text, lambda s: replace(s, budget=s.budget._replace(epsilon=Fraction(6)))
    )
    assert new == re.sub(r"= 5(\.00)?\b", "= 6", text)


@parametrize_styles
def test_moving_row_and_undoing_restores_text(text):
    def swapped(session):
        a, b, c = session.releases
        return replace_rows(session, b, a, c)

    assert apply_operations(text, swapped) != text
    assert apply_operations(text, swapped, swapped) == text


@pytest.mark.parametrize("text", [HEADINGS, INLINE, DOTTED, LONG_STRINGS])
@pytest.mark.parametrize("index", [0, 1, 2])
def test_undoing_a_removal_restores_the_rows_own_lines(text, index):
    rows = SessionDocument(text).session.releases
    new = apply_operations(
        text,
        lambda s: replace_rows(s, *s.releases[:index], *s.releases[index + 1 :]),
        lambda s: replace_rows(s, *s.releases[:index], rows[index], *s.releases[index:]),
    )
    assert sorted(new.split("\n")) == sorted(text.split("\n"))


@pytest.mark.parametrize("text", [HEADINGS, INLINE, HEADINGS.removesuffix("\n# The end.\n")])
def test_undoing_an_addition_restores_the_text(text):
    assert apply_operations(text, append_row, lambda s: replace_rows(s, *s.releases[:-1])) == text


def test_a_row_is_appended_to_the_end_of_the_file():
    assert apply_operations(HEADINGS, append_row) == (
        HEADINGS + '\n[[release]]\nname = "d"\nstatus = "planned"\nepsilon = 0.2\n'
    )


def test_inline_row_matches_existing_indentation():
    assert diff_lines(INLINE, apply_operations(INLINE, append_row)) == [
        '+    { name = "d", status = "planned", epsilon = 0.2 },'
    ]


@pytest.mark.parametrize("ending", ["", "\n# end", "  # end", "\n\n# end", "\n  "])
def test_a_last_line_may_lack_its_line_end(ending):
    text = "format = 2\n[budget]\nepsilon = 5" + ending
    assert apply_operations(text, append_row).startswith(text + "\n")


def test_row_moves_with_adjacent_comments_only():
    new = apply_operations(HEADINGS, lambda session: replace_rows(session, *session.releases[1:]))
    assert "bout a." not in new
    assert "delta   = 1E-6\n\n# ---- later ----\n\n[[release]]  # the second\n" in new


def test_a_dropped_key_leaves_its_comment():
    terms = build_row(epsilon=None, rho="0.5").terms
    assert diff_lines(
        HEADINGS, apply_operations(HEADINGS, lambda s: edit_first_row(s, terms=terms))
    ) == [
        '-epsilon = "7/20"  # per quarter',
        "+# per quarter",
        "+rho = 0.5",
    ]


def test_a_new_key_follows_the_style_of_the_others():
    def reserved(session):
        budget = session.budget._replace(accounting="zcdp")
        return replace(session, budget=budget)

    assert diff_lines(DOTTED, apply_operations(DOTTED, reserved)) == [
        '+"budget" . accounting = "zcdp"'
    ]
    assert diff_lines(INLINE, apply_operations(INLINE, reserved))[1] == (
        '+budget = { epsilon = 5.00, delta=1E-6, accounting = "zcdp" }  # the cap'
    )


@pytest.mark.parametrize(
    "pairs",
    [
        "\n  epsilon = 5,  # the cap\n  delta = 1e-6,  # tiny, really\n",
        "\n  epsilon = 5  # the cap\n  , delta = 1e-6  # tiny, really\n",
        "\n  delta = 1e-6  # tiny, really\n  , epsilon = 5  # the cap\n",
        "\n  epsilon = 5  # the cap\n  , delta = 1e-6  # tiny, really\n  , accounting = 'basic'\n",
    ],
)
def test_an_inline_table_over_several_lines_keeps_its_comments(pairs):
    text = f"format = 2\nbudget = {{{pairs}}}\n"
    new = apply_operations(
        text, lambda session: replace(session, budget=Budget(epsilon=Fraction(6)))
    )
    assert ("# the cap\n" in new, "# tiny, really\n" in new, "delta" in new) == (True, True, False)


@parametrize_styles
def test_tags_are_added_changed_and_dropped_as_one_array(text):
    def tagged(*tags):
        return lambda session: edit_first_row(session, tags=Tags(tags))

    assert 'tags = ["team/a", "x]"]' in apply_operations(text, tagged("team/a", "x]"))
    assert 'tags = ["y"]' in apply_operations(text, tagged("team/a", "x]"), tagged("y"))
    assert apply_operations(text, tagged("team/a", "x]"), tagged()) == text


def test_an_array_of_several_lines_is_replaced_whole():
    text = HEADINGS.replace("count = 4\n", 'tags = [\n  "a",  # first\n  "b",\n]\ncount = 4\n')
    assert 'tags = ["c"]\ncount = 4\n' in apply_operations(
        text, lambda s: edit_first_row(s, tags=Tags("c"))
    )


def test_implied_accountant_is_written_when_rho_is_removed():
    budget = Budget(epsilon=Fraction(3), delta=Fraction(1, 10**6), accounting="zcdp")
    new = apply_operations(
        "format = 2\n[budget]\nrho = 1\ndelta = 1e-6\n", lambda s: replace(s, budget=budget)
    )
    assert new == 'format = 2\n[budget]\ndelta = 1e-6\naccounting = "zcdp"\nepsilon = 3\n'


TRAINING = """\
format = 2
budget.epsilon = 5
dataset.records = 1000

[[release]]
name = "run"
status = "spent"
mechanism = "dp-sgd"
noise_multiplier = 1
batch_size = 100
steps = 10
batches = "poisson"
"""


def test_a_run_keeps_its_sampling_rate_when_the_dataset_grows():
    new = apply_operations(TRAINING, lambda s: replace(s, dataset=s.dataset._replace(records=2000)))
    assert diff_lines(TRAINING, new) == [
        "-dataset.records = 1000",
        "+dataset.records = 2000",
        "+records = 1000",
    ]
    plan = TRAINING.replace("spent", "planned")
    assert diff_lines(plan, apply_operations(plan, lambda s: edit_first_row(s, note="n"))) == [
        '+note = "n"'
    ]


def test_a_blank_worksheet_input_is_not_written():
    document = SessionDocument(HEADINGS)
    typed = replace(document.session, planner={"epsilon": "0,5", "subjects": ""})
    assert rewrite_document(document, typed, {}).text == HEADINGS + '\n[planner]\nepsilon = "0,5"\n'


def test_a_copy_of_a_row_gets_lines_of_its_own():
    new = apply_operations(HEADINGS, lambda s: replace_rows(s, *s.releases, s.releases[0]))
    assert new.startswith(HEADINGS)
    assert new.count("# About a.") == 1


def test_rows_from_an_earlier_reading_keep_their_comments():
    stale = SessionDocument(HEADINGS).session
    new = apply_operations(HEADINGS, lambda _: append_row(stale))
    assert set(HEADINGS.split("\n")) <= set(new.split("\n"))


@pytest.mark.parametrize(
    ("written", "cause"), [("7", "would not read back"), ("[", "would not load")]
)
def test_failed_round_trip_is_rejected(monkeypatch, written, cause):
    monkeypatch.setattr(edits, "format_toml_value", lambda _: written)
    with pytest.raises(SaveError, match=cause):
        apply_operations(HEADINGS, lambda session: edit_first_row(session, count=5))


TEXTS = st.text("a #'\"\\[]{},=\n\r\t\0\x1bé統", min_size=1, max_size=8).map(str.strip).filter(bool)
AMOUNTS = st.fractions(0, 10, max_denominator=1000) | st.sampled_from([10**100, 10**15, 10**16 + 1])


def apply_random_change(data, session):
    rows, draw = list(session.releases), data.draw
    index = draw(st.integers(0, max(len(rows) - 1, 0)))
    match draw(st.sampled_from(["add", "remove", "edit", "shuffle", "settings", "history"])):
        case "remove" if rows:
            del rows[index]
        case "edit" if rows:
            keys = {"note": draw(st.none() | TEXTS), "count": draw(st.integers(1, 2))}
            rows[index] = replace(rows[index], **keys)
        case "shuffle":
            rows = draw(st.permutations(rows))
        case "settings":
            dataset = session.dataset._replace(unit=draw(st.none() | TEXTS))
            budget = session.budget._replace(delta=draw(st.sampled_from([0, Fraction(1, 3)])))
            planner = draw(st.dictionaries(st.sampled_from(["f", "epsilon"]), TEXTS))
            name = draw(st.just("") | TEXTS)
            return replace(session, dataset=dataset, budget=budget, planner=planner, name=name)
        case "history":
            changes = (*session.changes, ChangeEntry("epsilon", draw(TEXTS)))
            return session.replace_stored_ledger(
                replace(session.stored_ledger, change_rows=changes)
            )
        case _:
            rows.insert(index, build_row(draw(TEXTS), epsilon=draw(AMOUNTS)))
    return replace_rows(session, *rows)


@given(st.sampled_from(list(ARRAY_STYLES.values())), st.data())
def test_random_changes_round_trip(text, data):
    new = apply_operations(text, *[lambda session: apply_random_change(data, session)] * 8)
    for comment in ("# Approved by the board.", "# the cap", "# the rows"):
        assert (comment in new) == (comment in text)
    assert parse_session(serialize_session(parse_session(new))) == parse_session(new)
