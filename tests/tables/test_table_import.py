from contextlib import suppress
from datetime import date
from fractions import Fraction
from pathlib import Path
from tempfile import TemporaryDirectory

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import dptui
from dptui.presentation.import_preview import build_import_preview
from dptui.presentation.text import format_plain_text
from dptui.tables import sheet
from dptui.tables.importing import ImportFile
from dptui.tables.progress import listen_to_progress
from dptui.values.errors import InputError
from tests.support import build_session, build_session_toml, run_cli, write_session

SESSION = build_session({"epsilon": 5}, records=1000)
CANONICAL_CSV = (
    "name,status,epsilon,count,date\na,spent,2.4,,2026-12-31\nb,planned,0.125,1200,2027-03-01\n"
)


def open_table(content):
    with TemporaryDirectory() as directory:
        path = Path(directory, "table.csv")
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return ImportFile(path)


def read_releases(text, **options):
    return open_table(text).read(SESSION, options).releases


def list_option_keys(text, **options):
    return list(open_table(text).get_option_fields(SESSION, options))


def list_notices(text, **options):
    return [str(notice.problem) for notice in open_table(text).read(SESSION, options).import_notes]


def get_error_message(text, **options):
    with pytest.raises(InputError) as error_info:
        read_releases(text, **options)
    return str(error_info.value).partition("table.csv: ")[2]


def test_canonical_table_is_parsed():
    assert [
        (r.name, r.status, r.values()["epsilon"], r.count, r.date)
        for r in read_releases(CANONICAL_CSV)
    ] == [
        ("a", "spent", Fraction(12, 5), 1, date(2026, 12, 31)),
        ("b", "planned", Fraction(1, 8), 1200, date(2027, 3, 1)),
    ]


SEMICOLON_CSV = CANONICAL_CSV.replace(",", ";")
EQUIVALENT_TABLES = {
    "tabs": CANONICAL_CSV.replace(",", "\t"),
    "pipes": CANONICAL_CSV.replace(",", "|"),
    "semicolons": SEMICOLON_CSV,
    "decimal commas": SEMICOLON_CSV.replace(".", ","),
    "points between thousands": SEMICOLON_CSV.replace(".", ",").replace("1200", "1.200"),
    "spaces between thousands": SEMICOLON_CSV.replace(".", ",").replace("1200", "1\u202f200"),
    "commas between thousands": CANONICAL_CSV.replace("1200", '"1,200"'),
    "quoted decimal commas": CANONICAL_CSV.replace("2.4", '"2,4"').replace("0.125", '"0,125"'),
    "fractions": CANONICAL_CSV.replace("2.4", "12/5").replace("0.125", "12.5%"),
    "exponents": CANONICAL_CSV.replace("0.125", "1.25E-01").replace("1200", "1200.0"),
    "a title": "Plan; draft, 2027\n,,,,\n" + CANONICAL_CSV,
    "metadata above the header": "Name,Clinic\nDate,2027-01-01\nStatus,planned\n\n" + CANONICAL_CSV,
    "Excel's sep= line": "sep=;\n" + SEMICOLON_CSV,
    "empty rows": CANONICAL_CSV.replace("\n", "\n,,,,\n \n\n"),
    "an empty column on each side": "".join(f",{line},\n" for line in CANONICAL_CSV.split()),
    "spaces": CANONICAL_CSV.replace(",", " , "),
    "CRLF": CANONICAL_CSV.replace("\n", "\r\n"),
    "CR": CANONICAL_CSV.replace("\n", "\r"),
    "letter case": CANONICAL_CSV.replace("name,status", "NAME,Status").replace("spent", "SPENT"),
    "symbols": CANONICAL_CSV.replace("epsilon", "ε"),
    "labels": CANONICAL_CSV.replace("epsilon", "Privacy loss ε"),
    "comments": "# plan\n" + CANONICAL_CSV + "# end\n",
    "concatenated tables": CANONICAL_CSV.replace("\nb,", "\nname,status,epsilon,count,date\nb,"),
    "day first": CANONICAL_CSV.replace("2026-12-31", "31/12/2026").replace(
        "2027-03-01", "01/03/2027"
    ),
    "month first": CANONICAL_CSV.replace("2026-12-31", "12/31/26").replace(
        "2027-03-01", "3/1/27 0:00"
    ),
    "dotted dates": CANONICAL_CSV.replace("2027-03-01", "01.03.2027"),
    "UTF-16": CANONICAL_CSV.replace(",", "\t").replace("epsilon", "ε").encode("utf-16"),
    "UTF-32": CANONICAL_CSV.encode("utf-32"),
    "compact dates": CANONICAL_CSV.replace("2026-12-31", "20261231").replace(
        "2027-03-01", "20270301"
    ),
    "a separator after each row": CANONICAL_CSV.replace("1\n", "1,\n"),
    "a total of the spends": CANONICAL_CSV + "Total spent,,2.4,,\n",
    "heading aliases": CANONICAL_CSV.replace("name", "Release").replace("epsilon", "Epsilon (ε)"),
    "a short heading": CANONICAL_CSV.replace("epsilon", "eps*").replace(
        "date", "Date (YYYY-MM-DD)"
    ),
    "pandas' index": "".join(
        f"{n},{x}\n" for n, x in zip(("", 0, 7), CANONICAL_CSV.split(), strict=True)
    ),
    "R's row names": CANONICAL_CSV.replace("\na", "\n1,a").replace("\nb", "\n2,b"),
    "NA": CANONICAL_CSV.replace(",,", ",NA,"),
    "a dash": CANONICAL_CSV.replace(",,", ",–,"),
    "date serials": CANONICAL_CSV.replace("2026-12-31", "46387").replace("2027-03-01", "46447.5"),
    "a total": CANONICAL_CSV + "Total,,2.525,1201,\n",
    "a total with its counts": CANONICAL_CSV + "Total for 2027,,152.4,,\n",
    "a subtotal": CANONICAL_CSV.replace("\nb", "\nSubtotal,,2.4\nb"),
    "footnotes": CANONICAL_CSV.replace("2.4", "2.4*")
    + "* as agreed, in May, by A, B, C, D\nSee minutes\n",
    "a zero-cost planned row": CANONICAL_CSV.replace("date", "date,mechanism").replace(
        "1\n", "1,\n"
    )
    + "c,planned,0,,,laplace\n",
    "month names": CANONICAL_CSV.replace("2026-12-31", "31-Dec-26").replace(
        "2027-03-01", '"March 1st, 2027"'
    ),
}


@pytest.mark.parametrize("text", EQUIVALENT_TABLES.values(), ids=EQUIVALENT_TABLES)
def test_table_variants_parse_to_same_releases(text):
    assert read_releases(text) == read_releases(CANONICAL_CSV)
    assert list_option_keys(text) == []


@pytest.mark.parametrize(
    ("separator", "key", "cell", "epsilon", "expected"),
    [
        (",", "scale", "1.250", "1", 1.25),
        (";", "scale", "1,250", "1", 1.25),
        ("\t", "scale", "1.250", "1", 1.25),
        (";", "scale", "1.250", "0.5", 1.25),
        (";", "scale", "1.250", "0,5", None),
        ("\t", "scale", "1,250", "0,5", 1.25),
        (",", "scale", "1,250", "0.5", None),
        (";", "count", "1,000", "0,001", None),
        (",", "count", "1.000", "0.5", None),
        (";", "sensitivity", "1,000", "0,5", None),
        (";", "count", "1.200", "0,5", 1200),
        (",", "count", "1,000", "1", 1000),
        (";", "count", "1.000", "1", 1000),
        (";", "scale", "1.250", "1", None),
        (",", "scale", "1,250", "1", None),
        ("\t", "scale", "1,250", "1", None),
        ("\t", "count", "1.000", "1", None),
    ],
)
def test_ambiguous_number_is_inferred_or_requires_decimal_mark(
    separator, key, cell, epsilon, expected
):
    rows = [
        ("name", "status", "mechanism", "epsilon", key),
        ("a", "spent", "laplace", f'"{epsilon}"', f'"{cell}"'),
    ]
    text = "\n".join(map(separator.join, rows))
    assert list_option_keys(text) == ([] if expected else ["decimal_mark"])
    if expected:
        assert read_releases(text)[0].values()[key] == expected
    else:
        assert f'row 2, column E: {key}: "{cell}" could be' in get_error_message(text)
        decimal_mark = "point" if "," in cell else "comma"
        assert read_releases(text, decimal_mark=decimal_mark)[0].values()[key] in (1000, 1250)


def test_mixed_decimal_marks_disable_inference():
    text = "name;status;epsilon\na;spent;0.5\nb;spent;0,5\nc;spent;1,250\n"
    assert "could be 1250 or 1.25" in get_error_message(text)


def test_ambiguous_date_requires_date_order():
    text = CANONICAL_CSV.replace("2027-03-01", "01/03/2027")
    assert list_option_keys(text) == ["date_order"]
    assert "could be 2027-03-01 or 2027-01-03" in get_error_message(text)
    assert read_releases(text, date_order="month-first")[1].date == date(2027, 1, 3)
    mixed_text = text + "c,spent,1,1,31/12/2026\nd,spent,1,1,12/31/2026\n"
    assert get_error_message(mixed_text).startswith("row 3, column E: date")


def test_status_option_fills_only_missing_statuses():
    text = CANONICAL_CSV.replace("planned", "")
    assert list_option_keys(text) == ["status"]
    assert get_error_message(text).startswith("row 3, column B: status: missing")
    assert read_releases(text, status="planned") == read_releases(CANONICAL_CSV)
    assert "every row already has a status" in get_error_message(CANONICAL_CSV, status="spent")
    assert "belongs in a column" in get_error_message(CANONICAL_CSV, delta=Fraction(1, 10**6))


def test_unknown_column_is_ignored_only_on_request():
    text = ",name,status,epsilon,cuont\nx,a,spent,1,4\n"
    assert list_option_keys(text) == ["column_a", "column_e"]
    assert 'row 2, column A: "x" has no heading' in get_error_message(text)
    assert "row 1, column E: cuont" in get_error_message(
        text
    ) and 'did you mean "count"' in get_error_message(text)
    assert read_releases(text, ignore="A, Cuont")[0].count == 1
    assert read_releases(text, column_a="ignore", column_e="count")[0].count == 4


def test_columns_option_maps_custom_headings():
    text = CANONICAL_CSV.replace("name,status,epsilon,count,date", "query,state,cost,runs,day")
    assert list_option_keys(text)[:5] == [f"column_{letter}" for letter in "abcde"]
    columns = "query=name, State=status, cost=ε, runs=count, day=date"
    assert read_releases(text, columns=columns) == read_releases(CANONICAL_CSV)
    assert 'there is no column "sigm"' in get_error_message(
        CANONICAL_CSV, columns={"sigm": "scale"}
    )


def test_ambiguous_heading_is_rejected():
    assert "unknown column" in get_error_message(
        CANONICAL_CSV.replace("epsilon", "Epsilon (cumulative)")
    )


def test_note_columns_are_concatenated():
    text = "name,status,epsilon,Notes,Comment\na,spent,1,x,y\nb,spent,1,,z\n"
    assert [row.note for row in read_releases(text)] == ["x; y", "z"]


@pytest.mark.parametrize(
    ("name", "encoding"),
    [("Zürich", "cp1252"), ("Łódź", "cp1250"), ("Москва", "cp1251"), ("北京医院", "gbk")],
)
def test_legacy_encoding_is_required_not_guessed(name, encoding):
    data = CANONICAL_CSV.replace("\na,", f"\n{name},").encode(encoding)
    assert get_error_message(data).startswith("encoding: line 2 is not valid utf-8")
    assert "--encoding" in get_error_message(data)
    assert list_option_keys(data) == ["encoding"]
    assert read_releases(data, encoding=encoding)[0].name == name
    assert name in open_table(data).preview_encodings([encoding])[encoding]


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "utf-32"])
def test_byte_order_mark_overrides_encoding(encoding):
    data = CANONICAL_CSV.replace("\na,", "\nŁódź,").encode(encoding)
    assert read_releases(data, encoding="cp1252")[0].name == "Łódź"


@pytest.mark.parametrize("encoding", ["cp0", "hex"])
def test_unknown_encoding_is_rejected(encoding):
    assert "unknown encoding" in get_error_message(CANONICAL_CSV, encoding=encoding)


@pytest.mark.parametrize(
    ("key", "zero", "other", "needs_confirmation"),
    [
        ("epsilon", "0.00", "0.10", True),
        ("epsilon", "0%", "10%", True),
        ("delta", "0.000", "1e-6", True),
        ("epsilon", "0.0", "2.4", True),
        ("epsilon", "0", "2", True),
        ("epsilon", "0", "2.4", True),
        ("delta", "0.0", "0.0", False),
        ("delta", "0.0", "1e-06", False),
        ("delta", "0", "0", False),
        ("delta", "0.00E+00", "1.00E-06", False),
    ],
)
def test_possibly_rounded_zero_requires_exact_zeros(key, zero, other, needs_confirmation):
    other_key = "delta" if key == "epsilon" else "epsilon"
    text = f"name,status,{key},{other_key}\na,spent,{zero},1e-7\nb,planned,{other},1e-7\n"
    assert list_option_keys(text) == ["exact_zeros"] * needs_confirmation
    if needs_confirmation:
        assert get_error_message(text).startswith(f"row 2, column C: {key}: ")
        assert "--exact-zeros" in get_error_message(text)
    assert not read_releases(text, exact_zeros=needs_confirmation)[0].values().get(key)


def test_rounded_delta_is_accepted_for_pure_dp_mechanism():
    assert read_releases("name,status,mechanism,epsilon,delta\na,spent,laplace,0.50,0.00\n")


@pytest.mark.parametrize(
    "cell", ["n/a.", "#N/A", "NA", "-", "no", "None", "0", "?", "not applicable"]
)
def test_placeholder_over_budget_reason_is_discarded(cell):
    (row,) = read_releases(f"name,status,epsilon,over_budget_reason\na,spent,50,{cell}\n")
    assert row.over_budget_reason is None


@pytest.mark.parametrize(
    ("name", "cost"),
    [("c", "0.3"), ("Sum", "0.3"), ("Sum", "0.5"), ("Total", "0.5"), ("Total population", "0.3")],
)
def test_table_without_statuses_skips_no_row_as_a_total(name, cost):
    rows = read_releases(f"name,epsilon\na,0.1\nb,0.2\n{name},{cost}\n", status="spent")
    assert [row.name for row in rows] == ["a", "b", name]


def test_probable_total_without_statuses_is_rejected():
    text = "name,epsilon\na,0.1\nb,0.2\nTotal,0.3\n"
    assert get_error_message(text, status="spent").startswith(
        'row 4: is named "Total" and equals the sum'
    )


@pytest.mark.parametrize(
    "row", ["Full extract,", "Source: log,", "* Extract,", "# of visits,", "All records.,"]
)
def test_table_without_statuses_skips_no_row_as_a_footnote(row):
    text = f"name,epsilon\na,0.1\n\n{row}\n"
    assert get_error_message(text, status="spent").startswith("row 4, column B: epsilon: missing")


@pytest.mark.parametrize(
    "row", ["Sum,,0.7", "Total,,0.7", "c,spent0.5", "cspent,0.5", "c;spent;0.5", "c,spnt,"]
)
def test_malformed_row_below_rows_with_statuses_is_rejected(row):
    assert get_error_message(f"name,status,epsilon\na,spent,0.1\nb,spent,0.2\n{row}\n").startswith(
        "row 4"
    )


def test_default_status_applies_to_a_row_named_sum():
    text = "name,status,epsilon\na,spent,0.1\nb,spent,0.2\nSum,,0.3\n"
    assert list_notices(text) == ["row 4: is skipped as a total"]
    assert len(read_releases(text, status="spent")) == 3


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("name,epsilon,delta\na,0.5,1e-7\nb0.75,1e-7\n", "row 3: has 2 of 3 cells"),
        ("name,epsilon,count,note\na,0.5,2,\nb,0.54,\n", "row 3: has 3 of 4 cells"),
        ("name,epsilon,delta\na,0.5,1e-7,\nb0.75,1e-7,\n", "row 3: has 3 of 4 cells"),
        ("name,epsilon\na,0.5\n# of visits0.5\n", "row 3: has 1 of 2 cells"),
        ("name,epsilon,count,note\na,1,2,\nb,1,2,\nc,1,,40,\n", "row 4: has 5 cells, not 4"),
    ],
)
def test_missing_or_extra_separator_is_rejected(text, cause):
    assert get_error_message(text, status="spent").startswith(cause)


def test_short_rows_are_padded_on_request():
    text = CANONICAL_CSV + "c,spent,1\n"
    assert list_option_keys(text) == ["pad_rows"]
    assert read_releases(text, pad_rows=True) == read_releases(CANONICAL_CSV + "c,spent,1,,\n")


@pytest.mark.parametrize("key", ["epsilon", "rho", "mu"])
@pytest.mark.parametrize("zero", ["0", "0.00E+00", "0/3"])
def test_spent_zero_cost_needs_confirmation(key, zero):
    text = f"name,{key}\na,0.25\nb,{zero}\n"
    assert get_error_message(text, status="spent").startswith(f"row 3, column B: {key}: is 0")
    assert read_releases(text, status="spent", exact_zeros=True)[1].values()[key] == 0
    assert len(read_releases(text, status="planned")) == 2


@pytest.mark.parametrize("status", ["planned", "spent"])
@pytest.mark.parametrize("count", ["", "NA"])
def test_repeat_needs_a_count(status, count):
    text = f"name,status,epsilon,date,repeat,count\na,{status},0.1,2026-01-31,monthly,{{}}\n"
    assert "count: missing" in get_error_message(text.format(count))
    assert read_releases(text.format(1))[0].count == 1


@pytest.mark.parametrize("separator", ",;\t")
@pytest.mark.parametrize("key", ["steps", "epochs", "count"])
@pytest.mark.parametrize("multiplier", ["1", "1.5"])
def test_grouped_thousands_never_read_as_the_smaller_number(separator, key, multiplier):
    row = {"name": "a", "mechanism": "dp-sgd", "batches": "poisson", "sampling_rate": "1/100"}
    row |= {"noise_multiplier": multiplier, "epochs" if key == "epochs" else "steps": "9"}
    row[key] = "15.000"
    text = f"{separator.join(row)}\n{separator.join(row.values())}\n"
    assert read_releases(text, status="spent", decimal_mark="comma")[0].values()[key] == 15_000
    if (separator, multiplier) == (";", "1") and key != "epochs":
        assert read_releases(text, status="spent")[0].values()[key] == 15_000
    else:
        assert "could be 15000 or 15" in get_error_message(text, status="spent")


def test_separator_alone_does_not_select_the_smaller_sensitivity():
    text = "name,status,mechanism,scale,sensitivity\na,spent,laplace,{},2.500\n"
    assert "could be 2500 or 2.5" in get_error_message(text.format("9"))
    assert read_releases(text.format("9.5"))[0].values()["sensitivity"] == Fraction(5, 2)


@pytest.mark.parametrize(
    ("key", "cell"),
    [("date", "20597"), ("at", "24250"), ("at", "1712011200000"), ("date", "26-05-24")],
)
def test_recent_date_is_not_read_into_an_earlier_period(key, cell):
    text = f"name,status,epsilon,{key}\na,spent,1,{cell}\n"
    assert get_error_message(text).startswith(f'row 2, column D: {key}: "{cell}"')


def test_date_order_resolves_a_two_digit_year():
    (row,) = read_releases("name,status,epsilon,date\na,spent,1,26-05-24\n", date_order="day-first")
    assert row.date == date(2024, 5, 26)


def test_renamed_part_column_names_the_partition():
    text = "name,status,epsilon,Site\na,spent,1,east\nb,spent,1,zone/west\nc,spent,1,\n"
    parts = [row.terms.part for row in read_releases(text, columns="site=part")]
    assert parts == ["Site/east", "zone/west", None]
    assert "must name a partition" in get_error_message(text.replace("Site", "part"))


@pytest.mark.parametrize("site", ["All", "all sites", "Total", "east+west", "east and west"])
def test_part_that_may_overlap_others_is_rejected(site):
    text = f"name,status,epsilon,site\na,spent,1,east\nb,spent,1,{site}\n"
    assert f'"{site}" may overlap other parts' in get_error_message(text, columns="site=part")


def test_numeric_first_column_is_not_always_an_index():
    (row,) = read_releases("id,name,status,epsilon,count\n1,a,spent,0.5,10,\n")
    assert (row.id, row.name, row.count) == ("1", "a", 10)
    assert "has no heading" in get_error_message(",name,status,epsilon\n4,a,spent,1\n4,b,spent,1\n")


def test_preview_lists_rows_with_notices_first():
    text = "name,status,epsilon,count\n" + "a,planned,0.5,\n" * 30 + 'z,planned,0.5,"1,000"\n'
    lines = format_plain_text(build_import_preview(open_table(text).read(SESSION, {}))).split("\n")
    assert lines[2] == 'row 32, column D: count: "1,000" is read as 1000.'
    assert [line[0] for line in lines[5:7]] == ["z", "a"]


def test_large_import_reports_progress():
    reports = []
    with listen_to_progress(reports.append):
        read_releases(CANONICAL_CSV)
        read_releases("name,status,epsilon\n" + "a,planned,1\n" * 4_000)
    assert list(map(str, reports)) == [
        "Reading 0 of 4,000 rows (0%)",
        "Reading 2,000 of 4,000 rows (50%)",
    ]


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (
            "Plan\n\n" + CANONICAL_CSV.replace("0.125", "lots"),
            'row 5, column C: epsilon: "lots" is not',
        ),
        (CANONICAL_CSV.replace("1200", "#N/A"), 'column D: count: "#N/A" is a spreadsheet'),
        ("c,spent,1,,\n" + CANONICAL_CSV, "row 1: is above the header"),
        (
            'name,status,epsilon,note\na,spent,1,"x\nb,spent,1,y\n',
            "row 2: unexpected end of data; look for a quote",
        ),
        ("name,status,epsilon\na,spent,0,35\n", 'row 2, column D: "35" has no heading'),
        ("name,status,epsilon,count\na,spent,0,35,\n", "if 0,35 is one number, quote it"),
        ("name,status,epsilon,ε\na,spent,1,2\n", "column D: epsilon: is given twice"),
        ("name,status,epsilon,steps\na,spent,1,9\n", "declared cost, give --ignore steps"),
        ("status,epsilon\nspent,1\n", "row 1: name: missing"),
        ("name,epsilon\na,1\n", "row 1: status: missing"),
        ("a,spent,1\n", "no header"),
        ("name,status" + "," * 1_024, "over 1,024 columns"),
    ],
    ids=lambda value: value[:25],
)
def test_error_names_row_and_column(text, cause):
    assert cause in get_error_message(text)


def test_release_named_total_is_imported():
    assert read_releases(CANONICAL_CSV + "Total,spent,1,,\n")[-1].name == "Total"


def test_table_over_row_limit_is_rejected(monkeypatch):
    monkeypatch.setattr(sheet, "MAX_ROWS", 10)
    assert "too long" in get_error_message(CANONICAL_CSV + "\n" * 10)


CELLS = st.sampled_from(
    [
        *[
            "name",
            "status",
            "epsilon",
            "count",
            "date",
            "at",
            "a",
            "spent",
            "frozen-plan",
            "1",
            "1,000",
            "1.000",
            "1/2/27",
            "'",
            '"',
            "#",
        ],
        "",
    ]
)


@settings(max_examples=150)
@given(
    st.lists(st.lists(CELLS | st.text("0.,;/e-\n\r\0²é", max_size=5), max_size=5)),
    st.sampled_from(",;\t"),
)
def test_arbitrary_table_parses_or_raises_input_error(rows, separator):
    text = "\n".join(map(separator.join, [["name", "epsilon", "count", "date"], *rows]))
    with suppress(InputError):
        list_option_keys(text)
        assert len(read_releases(text, status="planned")) <= len(text.splitlines())


@pytest.fixture
def import_file(tmp_path):
    path = write_session(tmp_path, "# kept\n[budget]\nepsilon = 5\n")

    def run_import(text, *flags, name="table.csv"):
        return run_cli("import", path, write_session(tmp_path, text, name), *flags)

    run_import.path = path
    return run_import


def test_import_command_appends_rows_and_reports_counts(import_file):
    result = import_file("\ufeff" + CANONICAL_CSV.replace("1200", "4"), "--json").json
    assert result["imported"] == {"spent": 1, "planned": 1, "void": 0}
    assert (result["saved"], result["epsilon_projected"]) == (True, pytest.approx(2.9))
    assert "# kept\n[budget]" in import_file.path.read_text()
    assert len(dptui.load(import_file.path).releases) == 2


@pytest.mark.parametrize(
    ("text", "flags", "status"),
    [
        (CANONICAL_CSV, ["--dry-run"], 0),
        ("name,status\n", [], 0),
        (CANONICAL_CSV + "c,planned,lots,,\n", [], 2),
        (CANONICAL_CSV + "c,spent,3,,\n", [], 1),
        (CANONICAL_CSV + "c,spent,3,,\n", ["--dry-run"], 1),
        ("", [], 2),
    ],
)
def test_failed_empty_or_dry_run_import_leaves_session_unchanged(import_file, text, flags, status):
    original_text = import_file.path.read_text()
    assert import_file(text, *flags).status == status
    assert import_file.path.read_text() == original_text


def test_accounting_error_leaves_session_unchanged(import_file):
    text = build_session_toml(
        {"epsilon": 5}, {"mechanism": "gaussian", "sigma": 3}
    )  # no δ to charge it at
    import_file.path.write_text(text)
    assert (import_file(CANONICAL_CSV).status, import_file.path.read_text()) == (2, text)


def test_duplicate_spends_are_detected_across_formats(import_file):
    import_file(CANONICAL_CSV)
    repeated_result = import_file(EQUIVALENT_TABLES["decimal commas"].replace("\na;", "\nA;"))
    assert (repeated_result.status, "already in the ledger" in repeated_result.err) == (2, True)


@pytest.mark.parametrize(("name", "hint"), [("a.xls", "as .xlsx"), ("a.pkl", "json.dump")])
def test_unsupported_file_type_error_suggests_conversion(import_file, name, hint):
    assert hint in import_file("binary", name=name).err


LOG = "name,status,epsilon,id\nA,spent,0.1,q1\nB,planned,0.2,q2\n"


def test_reimported_log_adds_only_new_rows(import_file):
    import_file(LOG)
    repeated_result = import_file(LOG, "--json").json
    assert (repeated_result["skipped"], repeated_result["epsilon_projected"]) == (
        2,
        pytest.approx(0.3),
    )
    extended_result = import_file(LOG.replace("planned", "spent") + "C,spent,0.4,q3\n")
    assert "2 rows: 2 spent. Skipped 1 row" in extended_result.out
    balance = dptui.status(dptui.load(import_file.path))
    assert balance["epsilon_spent"] == balance["epsilon_projected"] == pytest.approx(0.7)


def test_known_id_with_different_parameters_is_rejected(import_file):
    import_file(LOG)
    result = import_file(LOG.replace("0.1", "0.9"))
    assert (result.status, "differs in its terms" in result.err) == (2, True)


@pytest.mark.parametrize(
    ("old", "new", "cause"),
    [
        ("A,", "Salaries,", 'belongs to "A"'),
        ("ana", "bo", "differs in its by"),
        ("T09", "T10", "differs in its at"),
        ("team/x", "team/y", "differs in its tags"),
    ],
)
def test_known_id_on_another_release_is_rejected(import_file, old, new, cause):
    log = "name,status,epsilon,id,by,at,tags\nA,spent,0.1,1,ana,2026-03-01T09:30:10Z,team/x\n"
    import_file(log)
    result = import_file(log.replace(old, new))
    assert (result.status, cause in result.err) == (2, True)
    assert import_file(log.replace("A,", "a,").replace(":10Z", "Z"), "--json").json["skipped"] == 1


def test_spend_does_not_replace_a_planned_row_of_another_name(import_file):
    import_file(LOG)
    assert 'belongs to "B" (planned)' in import_file("name,status,epsilon,id\nC,spent,0.2,q2\n").err


def test_duplicate_id_in_log_is_rejected(import_file):
    import_file(LOG)
    assert "is on more than one row" in import_file(LOG + "A,spent,0.1,q1\n").err


def test_new_part_requires_flag(import_file):
    import_file("name,status,epsilon,part\nA,spent,5,region/north\n")
    table = "name,status,epsilon,part\nB,spent,5,region/nroth\n"
    assert (import_file(table).status, import_file(table, "--new-part").status) == (2, 0)


def test_preview_is_truncated_and_escapes_control_characters():
    row = "\x1b[2J" + "long " * 30 + ",planned,1.2345e-100,1.25e-100,999999999,2027-01-01\n"
    lines = format_plain_text(
        build_import_preview(
            open_table("name,status,epsilon,delta,count,date\n" + row * 99).read(SESSION, {})
        )
    )
    assert lines.startswith("99 rows: 99 planned.") and lines.endswith("And 87 more rows.")
    assert max(map(len, lines.split("\n"))) <= 70
    assert "\x1b" not in lines


def test_training_on_part_rejects_whole_dataset_size():
    table = (
        "name,status,mechanism,batches,noise_multiplier,batch_size,epochs,delta,part,records\n"
        "a,spent,dp-sgd,poisson,1.1,10,2,1e-6,site/north,{}\n"
    )
    assert "records: is the size of the whole dataset" in get_error_message(table.format(1000))
    assert read_releases(table.format(100))[0].terms.mechanism.rate == Fraction(10, 100)
