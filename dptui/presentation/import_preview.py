"""The preview of an import."""

from collections import Counter
from collections.abc import Mapping, Sequence
from itertools import chain, islice

from dptui.mechanisms.privacy_parameters import PrivacyParameters
from dptui.model.import_batch import ImportBatch
from dptui.model.release import PLANNED, RELEASE_FIELDS, SPENT, VOID, Release
from dptui.presentation.blocks import Block, Note, Table, build_truncation_notes
from dptui.values.fields import format_value
from dptui.values.formatting import ellipsize_text, format_count, format_rounded_up, pluralize
from dptui.values.memoization import memoize_on_instance

_MAX_ROWS = 12
_MAX_IMPORT_NOTES = 8
_EMPTY_FILE_NOTE = Note("The file holds no rows.", "warning")
_TABLE_WIDTH = 70
_COLUMN_GAP = 2
_HEADER = ("Release", "Status", "Each", "×", "Date")


def build_import_preview(batch: ImportBatch) -> list[Block]:
    """Return the first parsed rows of `batch`, starting with those that have an import note."""
    releases, import_notes = batch.releases, batch.import_notes
    warnings = [Note(f"{note.problem}.", "warning") for note in import_notes[:_MAX_IMPORT_NOTES]]
    warnings += build_truncation_notes(len(import_notes) - len(warnings), "remark")
    skipped = f"Skipped {pluralize(batch.skipped_count, 'row')} that the ledger has already."
    if not releases:
        return [Note(skipped) if batch.skipped_count else _EMPTY_FILE_NOTE, *warnings]
    annotated_releases = (note.release for note in import_notes if note.release)
    candidates = islice(chain(annotated_releases, releases), _MAX_ROWS * len(RELEASE_FIELDS))
    visible_rows = list({row.serial: row for row in candidates}.values())[:_MAX_ROWS]
    summary = _format_status_counts(releases) + f" {skipped}" * bool(batch.skipped_count)
    return [
        Note(summary),
        *warnings,
        _build_release_table(visible_rows),
        *build_truncation_notes(len(releases) - len(visible_rows), "row"),
    ]


def build_encoding_preview(lines: Mapping[str, str]) -> list[Block]:
    """Show one line of the file in each encoding, from just before its first non-ASCII letter."""
    rows = []
    for encoding, line in lines.items():
        index = next((n for n, character in enumerate(line) if not character.isascii()), 0)
        rows.append((encoding, ellipsize_text(line[max(index - 20, 0) :], _TABLE_WIDTH - 15)))
    return [Table(("Encoding", "Decoded text"), rows, "<<")] if rows else []


def _build_release_table(visible_rows: Sequence[Release]) -> Table:
    details = [
        (row.status, format_query_cost(row.terms), format_count(row.count), format_value(row.date))
        for row in visible_rows
    ]
    columns = zip(_HEADER[1:], *details, strict=True)
    name_width = _TABLE_WIDTH - sum(max(map(len, column)) + _COLUMN_GAP for column in columns)
    rows = [
        (ellipsize_text(row.name, name_width), *cells)
        for row, cells in zip(visible_rows, details, strict=True)
    ]
    return Table(_HEADER, rows, "<<<><")


def _format_status_counts(releases: Sequence[Release]) -> str:
    """Return text like "3 rows: 1 spent, 2 planned"."""
    counts = Counter(release.status for release in releases)
    count_texts = [
        f"{counts[status]:,} {status}" for status in (SPENT, PLANNED, VOID) if counts[status]
    ]
    return f"{pluralize(len(releases), 'row')}: {', '.join(count_texts)}."


@memoize_on_instance
def format_query_cost(parameters: PrivacyParameters) -> str:
    """Return the privacy parameters of one query, like "ε 0.5, δ 1e-6"."""
    delta = parameters.values().get("delta")
    return parameters.mechanism.describe_parameter() + (
        f", δ {format_rounded_up(delta, 2)}" if delta else ""
    )
