import datetime as dt
from fractions import Fraction

import openpyxl
import pytest

import dptui
from dptui.tables import workbook
from dptui.tables.importing import ImportFile
from dptui.values.errors import InputError
from tests.support import build_session, write_session

SESSION = build_session({"epsilon": 5})
HEADER = ["name", "status", "epsilon", "count"]


@pytest.fixture
def create_workbook(tmp_path):
    def save(modify_sheet=lambda sheet: None, **sheets):
        document = openpyxl.Workbook()
        for name, rows in sheets.items():
            sheet = document.create_sheet(name)
            for row in rows:
                sheet.append(row)
        modify_sheet(sheet)
        document.save(tmp_path / "book.xlsx")
        return ImportFile(tmp_path / "book.xlsx")

    return save


def test_stored_values_are_read_regardless_of_display_format(create_workbook):
    def set_display_formats(sheet):
        sheet["C2"].number_format = "0.00"
        sheet["F2"].number_format = "mmm-yy"

    rows = [
        [*HEADER, "date", "reads", "id"],
        ["a", "spent", 0.0004, 2000, dt.datetime(2027, 3, 1), dt.datetime(2027, 1, 1), 1.125],
        [2027, "spent", 1.125, 1.0, 46447],
        ["c", "spent", 0.1 + 0.2],
    ]
    a, b, c = create_workbook(set_display_formats, Plan=rows).read(SESSION, {}).releases
    assert [row.values()["epsilon"] for row in (a, b, c)] == [
        Fraction(4, 10_000),
        Fraction(9, 8),
        Fraction(3, 10),
    ]
    assert (a.count, str(a.reads), a.id, b.name) == (2000, "2027-01", "1.125", "2027")
    assert a.date == b.date == dt.date(2027, 3, 1)


def test_merged_cell_applies_to_each_row(create_workbook):
    rows = [HEADER, ["a", "spent", 0.1, 7], ["b", "spent", 0.1], ["c", "spent", 0.1]]
    file = create_workbook(lambda sheet: sheet.merge_cells("D2:D3"), Plan=rows)
    assert [row.count for row in file.read(SESSION, {}).releases] == [7, 7, 1]


@pytest.mark.parametrize(("cell", "cause"), [("=3*4", "no value yet"), ("#REF!", "error")])
def test_uncalculated_or_error_cell_is_rejected(create_workbook, cell, cause):
    with pytest.raises(InputError, match=f"row 2, column D: count: .*{cause}"):
        create_workbook(Plan=[HEADER, ["a", "spent", 0.1, cell]]).read(SESSION, {})


def test_sheet_option_is_required_only_if_ambiguous(create_workbook):
    first, second = ([HEADER, [name, "spent", 1]] for name in "ab")
    assert (
        create_workbook(About=[["Our plan"]], Plan=first).read(SESSION, {}).releases[0].name == "a"
    )
    file = create_workbook(Old=first, New=second)
    assert file.get_option_fields(SESSION, {})["sheet"].choices == ("Old", "New")
    with pytest.raises(InputError, match="sheet: missing; choose one of Old, New"):
        file.read(SESSION, {})
    assert file.read(SESSION, {"sheet": "new"}).releases[0].name == "b"


def test_corrupt_or_oversized_workbook_is_rejected(create_workbook, tmp_path, monkeypatch):
    with pytest.raises(InputError, match=r"is not an \.xlsx workbook"):
        ImportFile(write_session(tmp_path, "PK\3\4 cut short", "cut.xlsx")).read(SESSION, {})
    monkeypatch.setattr(workbook, "MAX_UNPACKED_BYTES", 100)
    with pytest.raises(InputError, match="unpacks to more than"):
        create_workbook(Plan=[HEADER]).read(SESSION, {})


def test_export_has_typed_cells_and_noise_columns(tmp_path):
    keys = {"name": "=1+1", "mechanism": "laplace", "epsilon": 0.5, "id": "007"}
    dptui.export(build_session({"epsilon": 5}, keys), tmp_path / "out.xlsx")
    header, row = openpyxl.load_workbook(tmp_path / "out.xlsx").active
    cells = {heading.value: cell for heading, cell in zip(header, row, strict=True)}
    assert (cells["name"].data_type, cells["name"].value, cells["id"].value) == ("s", "=1+1", "007")
    assert (cells["epsilon"].value, cells["noise_size"].value) == (0.5, 2)
    assert cells["margin_95"].value == pytest.approx(5.991465)  # 2 ln 20
