"""The interface, options and shared checks of the import sources."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, Protocol

from dptui.model.dataset import COST_AFFECTING_DATASET_KEYS, Dataset
from dptui.model.import_batch import NEW_PART_FIELD, ImportBatch
from dptui.model.release import PLANNED, RELEASE_FIELDS, SPENT
from dptui.storage.codec import MAX_PROBLEMS
from dptui.tables.column_mapping import COLUMN_OPTION_PREFIX, IGNORE_COLUMN, parse_column_renames
from dptui.tables.headings import normalize_heading
from dptui.tables.progress import track_progress
from dptui.values import fields
from dptui.values.errors import InputError, Problem
from dptui.values.fields import Field, index_fields, make_choice_field, parse_fields_or_raise
from dptui.values.input_limits import MAX_RELEASES, TOO_MANY_RELEASES_MESSAGE

type ImportOptions = Mapping[str, Any]

OPACUS_IMPORT_FIELDS = index_fields(
    Field("name", "Name", fields.parse_text, "The name of an Opacus run.", "the file's name"),
    RELEASE_FIELDS["batches"]._replace(
        help="The batch sampling of an Opacus run: shuffled if it had poisson_sampling=False."
    ),
    Field(
        "delta",
        "δ",
        fields.parse_proper_fraction,
        "The δ that an Opacus run is charged at. Only basic composition needs one.",
        "like 1e-6",
    ),
    Field(
        "epochs",
        "Epochs started",
        fields.make_integer_parser(),
        "For an Opacus run that samples batches by epoch: the number of epochs started, including "
        "partial and restarted ones.",
    ),
    Field(
        "resumed",
        "Resumed",
        fields.parse_boolean,
        "Whether an Opacus history continues the spent run of the same name, so that only its new "
        "steps are charged. Give no for a new run.",
        choices=("yes", "no"),
    ),
    Field(
        "resumed_from",
        "Resumed from step",
        fields.make_integer_parser(),
        "How many steps of a resumed Opacus run are spent already. Needed only if its name may "
        "have been used for several runs.",
        is_advanced=True,
    ),
    *(
        RELEASE_FIELDS[key]._replace(help=help, is_advanced=True)
        for key, help in {
            "part": "The data partition that an Opacus run trained on, like site/a.",
            "tags": "The groups that an Opacus run belongs to, like team/ml.",
            "reads": "The data window of an Opacus run, like 2027-Q1.",
            "date": "The publication date of an Opacus run.",
            "over_budget_reason": "Why an Opacus run was published despite exceeding the budget.",
        }.items()
    ),
)
IMPORT_FIELDS = index_fields(
    make_choice_field(
        "status",
        "Status",
        (SPENT, PLANNED),
        "The status of rows that have none. The default for an Opacus run is spent.",
    ),
    Field(
        "columns",
        "Columns",
        parse_column_renames,
        "Maps column headings to release keys, like query=name,cost=epsilon.",
    ),
    Field(
        "ignore",
        "Columns to ignore",
        fields.parse_text,
        "Comma-separated columns to skip. Give the letter of a column that has no heading.",
    ),
    Field("sheet", "Sheet", fields.parse_text, "Which sheet of a workbook to read."),
    Field(
        "cumulative",
        "Running totals",
        fields.parse_boolean,
        "Whether the cost column holds running totals. With yes, the last row is charged; with "
        "no, every row.",
        choices=("yes", "no"),
    ),
    NEW_PART_FIELD,
    make_choice_field(
        "decimal_mark",
        "Decimal mark",
        ("point", "comma"),
        "Resolves numbers like 1,250 and 1.250 if the table is ambiguous.",
    )._replace(is_advanced=True),
    make_choice_field(
        "date_order",
        "Date order",
        ("day-first", "month-first"),
        "Resolves dates like 01/02/2027 if the table is ambiguous.",
    )._replace(is_advanced=True),
    Field(
        "exact_zeros",
        "Zeros are exact",
        fields.parse_boolean,
        "A spent cost of 0 or 0.00 is exactly zero, not a rounded or missing value.",
        choices=("true",),
        is_advanced=True,
    ),
    Field(
        "pad_rows",
        "Pad short rows",
        fields.parse_boolean,
        "A row with too few cells omits only empty cells at its end; no separator is missing.",
        choices=("true",),
        is_advanced=True,
    ),
    Field(
        "encoding",
        "Encoding",
        fields.parse_text,
        "For text that is not UTF-8 and has no byte-order mark. Excel's plain CSV is cp1252 in "
        "Western Europe and the Americas.",
        "like cp1252",
        is_advanced=True,
    ),
    *OPACUS_IMPORT_FIELDS.values(),
)


class ImportSource(Protocol):
    """A parsed file, bound to one session and one set of import options."""

    def get_option_fields(self) -> list[Field]:
        """Return the fields of the import options that apply to this file."""

    def read(self) -> ImportBatch:
        """Return the file's releases. Raise InputError if a row or an option is invalid."""


def parse_import_options(raw_options: Mapping[str, object]) -> ImportOptions:
    """Parse the keys of `IMPORT_FIELDS` and the app's per-column options."""
    column_options = {
        key: value for key, value in raw_options.items() if key.startswith(COLUMN_OPTION_PREFIX)
    }
    options = parse_fields_or_raise(
        {key: value for key, value in raw_options.items() if key not in column_options},
        IMPORT_FIELDS,
    )
    return options | parse_column_renames(
        {key: value for key, value in column_options.items() if value}
    )


def get_column_renames(options: ImportOptions) -> dict[str, str]:
    """Merge the `ignore`, `columns` and per-column options into one heading-to-key mapping."""
    ignored = filter(None, map(normalize_heading, options.get("ignore", "").split(",")))
    column_options = {
        key: value for key, value in options.items() if key.startswith(COLUMN_OPTION_PREFIX)
    }
    return {**dict.fromkeys(ignored, IGNORE_COLUMN), **options.get("columns", {}), **column_options}


def reject_options(options: ImportOptions, keys: Iterable[str], reason: str) -> None:
    """Raise InputError if `options` has any of `keys`, since ignoring one could change a cost."""
    if unused := [Problem(key, f"{reason}; remove it") for key in keys if key in options]:
        raise InputError(*unused)


def check_dataset_compatibility(source_dataset: Dataset, session_dataset: Dataset) -> None:
    """Raise InputError if the datasets differ in a key that affects the cost of a spend."""
    problems = [
        Problem(
            key,
            f"is {source_value} here but {session_value} in the session, "
            "which changes the cost of spends",
        )
        for key in COST_AFFECTING_DATASET_KEYS
        if (source_value := getattr(source_dataset, key))
        != (session_value := getattr(session_dataset, key))
    ]
    if problems:
        raise InputError(*problems).add_location("dataset")


def read_import_rows[T, Result](
    rows: Sequence[T], read_row: Callable[[int, T], Result]
) -> tuple[Result, ...]:
    """Return `read_row(row_number, row)` for every row. Row numbers start at 1.

    Raises:
        InputError: There are more than `MAX_RELEASES` rows, or a row is invalid. It lists the
            problems of all invalid rows, up to the reporting limit.
    """
    if len(rows) > MAX_RELEASES:
        raise InputError.for_key("", TOO_MANY_RELEASES_MESSAGE)
    results = []
    problems: list[Problem] = []
    for row_number, row in enumerate(track_progress("Reading", rows, len(rows)), 1):
        try:
            results.append(read_row(row_number, row))
        except InputError as error:
            problems += error.problems
            if len(problems) >= MAX_PROBLEMS:
                break
    if problems:
        raise InputError(*problems)
    return tuple(results)
