"""Reads CSV and TSV into a `Sheet`, and writes CSV."""

import csv
import io
import json
import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress

from dptui.tables.sheet import (
    NO_HEADER_MESSAGE,
    HeadingResolver,
    Sheet,
    build_sheet,
    find_header,
    iter_nonempty_rows,
)
from dptui.values.errors import InputError, Problem

_SEPARATORS = ",;\t|"
_HEADER_SEARCH_CHARACTERS = 200_000
_COMMENT = re.compile(r"\s*(?:#|```)(?!.*\d\.\d+\s*\Z).*", re.DOTALL)
"""A line with no separator. If it ends in a decimal, it may be a release: "# of visits0.5"."""


def decode_text(data: bytes, encoding: str | None) -> str:
    """Decode strictly. `encoding` applies to data with no byte-order mark; the default is UTF-8."""
    unicode_encoding = json.detect_encoding(data)
    codec = encoding if encoding and unicode_encoding == "utf-8" else unicode_encoding
    try:
        return data.decode(codec)
    except UnicodeDecodeError as error:
        line_number = data.count(b"\n", 0, error.start) + 1
        cause = f"line {line_number} is not valid {codec}"
        fix = "give the file's encoding, like --encoding cp1252, or save it as UTF-8"
        raise InputError.for_key("encoding", f"{cause}; {fix}") from None
    except LookupError, ValueError:
        message = f'unknown encoding "{encoding}"; give one like cp1252, cp1250 or gbk'
        raise InputError.for_key("encoding", message) from None


def read_delimited(text: str, resolve_key: HeadingResolver) -> Sheet:
    """Parse `text` with the separator that gives the best `HeaderCandidate`.

    Raises:
        InputError: `text` has no header, has invalid quoting, or exceeds a size limit.
    """
    guesses = {}
    for separator in _SEPARATORS:
        with suppress(InputError):
            leading_records = _parse_records(
                text[:_HEADER_SEARCH_CHARACTERS], separator, strict=False
            )
            if guess := find_header(iter_nonempty_rows(leading_records), resolve_key):
                guesses[separator] = guess
    # If no header was found, parse the whole file anyway: a syntax error may be the cause.
    separator = max(guesses, key=guesses.__getitem__, default=_SEPARATORS[0])
    # Without `strict`, an unclosed quote would merge all later rows into one cell.
    rows = list(iter_nonempty_rows(_parse_records(text, separator, strict=True)))
    if not guesses:
        raise InputError.for_key("", NO_HEADER_MESSAGE)
    return build_sheet(rows, guesses[separator].number, separator)


def _parse_records(text: str, separator: str, strict: bool) -> Iterator[list[str]]:
    lines, record_count = io.StringIO(text, newline=""), 0
    try:
        for cells in csv.reader(lines, delimiter=separator, skipinitialspace=True, strict=strict):
            record_count += 1
            is_comment = len(cells) == 1 and _COMMENT.fullmatch(cells[0])
            yield [] if is_comment else list(map(str.strip, cells))
    except csv.Error as error:
        cause = f'{error}; look for a quote (") that is misplaced or unclosed'
        raise InputError(Problem("", cause, f"row {record_count + 1}")) from None


def write_csv(rows: Iterable[Sequence[str]]) -> bytes:
    output = io.StringIO()
    default_writer, quoting_writer = csv.writer(output), csv.writer(output, quoting=csv.QUOTE_ALL)
    for cells in rows:
        line = "".join(cells)
        # Some spreadsheets split on these too, which would start a new cell inside a string.
        (quoting_writer if ";" in line or "\t" in line else default_writer).writerow(cells)
    text = output.getvalue()
    return text.encode("ascii" if text.isascii() else "utf-8-sig")  # Excel needs the BOM
