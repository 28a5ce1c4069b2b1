"""Reports are parsed with real HTML and Markdown parsers, so assertions see the rendered text."""

import re
from html.parser import HTMLParser
from pathlib import Path
from xml.etree import ElementTree

import pytest
from hypothesis import given
from hypothesis import strategies as st
from markdown_it import MarkdownIt

from dptui import __version__
from dptui.numerics.cancellation import ComputationCancelledError, cancel_when
from dptui.presentation.blocks import Chart, Heading, KeyValueList, Note, Section, Series, Table
from dptui.presentation.documents import REPORT_FORMATS
from dptui.presentation.markdown import format_markdown
from dptui.presentation.report import format_report
from dptui.presentation.svg import format_svg
from dptui.values.errors import InputError
from tests.support import build_session, build_session_toml, parse_session

EXAMPLES = sorted((Path(__file__).parents[2] / "sessions").glob("*.toml"))
MARKDOWN = MarkdownIt("gfm-like")
SPENT = {"status": "spent"}
parametrize_formats = pytest.mark.parametrize("format", REPORT_FORMATS)


class ParsedReport(HTMLParser):
    def __init__(self, text, format):
        super().__init__()
        self.tags, self.attributes, self.text_nodes = [], set(), []
        self.feed(MARKDOWN.render(text) if format == "markdown" else text)
        self.text = " ".join(" ".join(self.text_nodes).split())

    def handle_starttag(self, tag, attrs):
        self.tags.append(tag)
        self.attributes |= {name for name, _ in attrs}

    def handle_data(self, data):
        self.text_nodes.append(data)


def parse_report(text, format, name="s.toml"):
    return ParsedReport(format_report(parse_session(text), name, text, format), format)


@parametrize_formats
@pytest.mark.parametrize("path", EXAMPLES, ids=lambda path: path.stem)
def test_example_reports_are_self_contained(path, format):
    page = parse_report(path.read_text(encoding="utf-8"), format)
    assert page.tags.count("h2") >= 11
    assert not {"script", "link", "img", "a"} & set(page.tags)
    assert not {"src", "href"} & page.attributes


@parametrize_formats
def test_report_states_guarantee_unit_releases_and_gaps(format):
    text = build_session_toml(
        {"rho": 0.5, "delta": 1e-6},
        {**SPENT, "name": "Ages", "mechanism": "gaussian", "sigma": 10, "count": 3, "by": "ana"},
        {"name": "Vendor", "rho": 0.01},
        unit="household",
        appearances=2,
    )
    page = parse_report(text, format).text
    for expected in (
        "Spent 0.06 ",  # 3 × 2²/(2 × 10²)
        "Spent and planned 0.1 ",
        "ρ 0.5, which converts to ε 5.222 at δ 1e-6",
        "add-remove",
        "each household is taken to have at most 2 records",
        "zCDP. Each release has a cost ρ",
        "Ages spent 3 Gaussian 0.005 ",
        "1e-6 1 (assumed) σ 10 ±19.6 12%",
        'ana Spent: "Ages"',
        "For 1 release the guarantee is only declared",
        "Number of records",
        "claims no compliance",
        f"dptui {__version__}",
    ):
        assert expected in page


def test_a_long_table_lists_every_row_and_its_common_columns_once():
    rows = [{"mechanism": "laplace", "epsilon": f"{n}/1000"} for n in range(1, 41)]
    report = format_report(
        parse_session(build_session_toml({"epsilon": 1}, *rows)), "s", "", "markdown"
    )
    assert len(re.findall(r"^\| release \d+ \| 0", report, re.MULTILINE)) == 40
    assert "- **Mechanism:** Laplace" in report
    assert 'go to "release 40" (4%), "release 39" (3.9%)' in report
    assert "| release 40 | 0.04 | scale 25 | ±74.9 | 4% |" in report


def build_session_with_markup(user_text):
    spend = {**SPENT, "name": user_text, "mechanism": "laplace", "epsilon": 0.1, "scale": 1}
    texts = dict.fromkeys(("note", "id", "by", "over_budget_reason", "sample"), user_text)
    partition = "p/" + user_text.replace("/", "")
    void = {
        "status": "void",
        "name": user_text,
        "epsilon": 1,
        "void_reason": user_text,
        "voided_by": user_text,
    }
    planned = {"name": user_text, "epsilon": 2, "part": partition}
    return build_session_toml(
        {"epsilon": 1}, {**spend, **texts, "sampling_rate": 0.5}, void, planned, unit=user_text
    )


@parametrize_formats
@pytest.mark.parametrize(
    "user_text",
    [
        "<script>alert(1)</script>",
        '"><img src=x onerror=y>',
        "a | b \\| c \\",
        "*x* _y_ `z` ~~w~~ &amp; #",
        "[a](b) ![c](d) <http://e.org>",
        "https://example.org www.example.org ana@example.org",
        "x\x1b[31m\n\n# y\r\u202e",
    ],
)
def test_user_text_is_escaped(user_text, format):
    page, plain = (
        parse_report(build_session_with_markup(w), format, name=w) for w in (user_text, "plain")
    )
    assert page.tags == plain.tags and page.attributes == plain.attributes
    if user_text.isprintable():
        assert page.text.count(user_text) >= 12
    assert not re.search("[\x1b\r\u202e]", "".join(page.text_nodes))


@given(st.lists(st.sampled_from([*"\\`*_[]()<>|&~#!-+=.:1a ", "1. ", "---", "&lt;"]), min_size=1))
def test_markdown_round_trips_text_in_every_block_type(fragments):
    text = "".join(fragments).strip() or "x"
    blocks = [Heading(text), Note(text), KeyValueList([("k", text)]), Table([text], [[text]])]
    page = ParsedReport(format_markdown(text, [Section(text, blocks)]), "markdown")
    assert [piece.strip() for piece in page.text_nodes if piece.strip()] == [
        *[text] * 4,
        "k:",
        *[text] * 3,
    ]


@parametrize_formats
@pytest.mark.parametrize(
    ("budget", "releases"),
    [
        ({"epsilon": 0}, []),
        ({"rho": 0}, [{"rho": 0}]),
        ({"rho": 1}, [{**SPENT, "mechanism": "gaussian", "sigma": "1e-100"}]),
        ({"epsilon": "1e100"}, [{"epsilon": "1e-100", "count": 10**12}]),
        ({"epsilon": 1, "delta": 0.5}, [{**SPENT, "epsilon": 1, "delta": 0.9, "count": 5}]),
        ({"epsilon": 1, "accounting": "fixed-plan"}, [{"mechanism": "gaussian", "sigma": 1}]),
        ({"epsilon": 1, "delta": 1e-6, "accounting": "gdp"}, [{"status": "void", "rho": 1}]),
        ({"epsilon": 1}, [{"epsilon": 0.1, "date": "9999-12-31"}]),
    ],
)
def test_edge_case_sessions_produce_report(budget, releases, format):
    page = parse_report(build_session_toml(budget, *releases), format)
    assert "SHA-256" in page.text and not re.search(r"\b(nan|inf|None)\b", page.text)


def test_an_overspend_is_in_the_summary():
    page = parse_report(build_session_toml({"epsilon": 1}, {**SPENT, "epsilon": 1.5}), "html").text
    assert page.index("overspent: ε is over by 0.5") < page.index("1. The guarantee")


def test_unknown_format_is_rejected():
    with pytest.raises(InputError, match="markdown, html"):
        format_report(parse_session(build_session_toml({"epsilon": 1})), "s", "", "pdf")


def test_report_can_be_cancelled():
    with cancel_when(lambda: True), pytest.raises(ComputationCancelledError):
        parse_report(build_session_toml({"epsilon": 1}, {"epsilon": 1}), "html")


def test_svg_positions_points_steps_and_labels():
    line = Series("<b>", [(0, 0), (10, 5), (20, float("inf"))], "steps")
    svg = ElementTree.fromstring(format_svg(Chart('"t"', [line])))
    assert svg.find("polyline").get("points") == "64.0,216.0 640.0,216.0 640.0,12.0"
    labels = [text.text for text in svg.iter("text")]
    assert labels == ["0", "1", "2", "3", "4", "5", "0", "2", "4", "6", "8", "10", "<b>"]


def test_svg_handles_zero_or_one_point():
    assert format_svg(Chart("t", [])) == ""
    assert "<circle" in format_svg(Chart("t", [Series("x", [(3, 0)], "marker")]))


def test_large_ledger_omits_method_comparison_with_note(monkeypatch):
    monkeypatch.setattr("dptui.presentation.report._MAX_COMPARED_ENTRIES", 1)
    for rows, is_compared in (([0.1, 0.1], True), ([0.1, 0.2], False)):
        session = build_session({"epsilon": 1}, *({"epsilon": epsilon} for epsilon in rows))
        text = format_report(session, "s.toml", "", "markdown")
        assert ("| advanced |" in text, "Left out" in text) == (is_compared, not is_compared)


def get_example_summary(name):
    path = next(path for path in EXAMPLES if path.stem == name)
    return parse_report(path.read_text(encoding="utf-8"), "html").text.partition(
        "1. The guarantee"
    )[0]


def test_summary_lists_shares_and_largest_margins():
    summary = get_example_summary("census-2020")
    assert "block group 30.7%" in summary  # 1256/4099, rounded up
    assert "The least accurate releases" in summary and "Block: total population ±" in summary


def test_periodic_budget_reports_per_period_and_user_level_epsilon():
    rows = [{"epsilon": 1, "reads": year} for year in ("2027", "2028")]
    page = parse_report(
        build_session_toml({"epsilon": 1, "per": "year"}, *rows, unit="patient"), "html"
    ).text
    summary, _, rest = page.partition("1. The guarantee")
    assert "ε 1 at δ 0 per patient-year" in summary and "Over all years ε 2 " in summary
    assert "User-level ε over all periods" in rest
    assert (
        "User-level"
        not in parse_report(build_session_toml({"epsilon": 1}, {"epsilon": 1}), "html").text
    )


def test_study_lists_assumptions_and_verdict_at_current_noise():
    study = "quantities 5; subjects 6; prior_fold 5; verdict worthwhile"
    row = {"mechanism": "laplace", "epsilon": 0.2, "together": 5, "study": study}
    page = parse_report(build_session_toml({"epsilon": 1}, row), "html").text
    assert "Subjects N 6 Prior fold k 5" in page
    assert "1.67-fold; worst-case median 2.24-fold" in page
    assert "Not worth its ε" in page and "since it was judged worthwhile" in page
