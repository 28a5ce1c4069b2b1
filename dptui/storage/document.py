"""A parsed session together with its source text."""

from collections import defaultdict
from collections.abc import Sequence
from copy import replace
from functools import cached_property

from dptui.model.records import HistoryRecord
from dptui.model.release import Release
from dptui.model.session import Session
from dptui.storage.codec import finalize_session, read_format_version, read_tables
from dptui.storage.history_block import HistoryBlocks, find_history_blocks, is_record_line
from dptui.storage.migration import is_format_independent
from dptui.storage.toml.parsing import parse_toml
from dptui.storage.toml.syntax import TomlSection, split_sections
from dptui.values.errors import InputError


class SessionDocument:
    def __init__(
        self,
        text: str,
        previous: SessionDocument | None = None,
        source_sections: list[TomlSection] | None = None,
    ) -> None:
        """Parse `text`, reusing the rows whose text is identical in `previous`.

        Args:
            text: The session's TOML.
            previous: Another version of the same session.
            source_sections: The sections that `text` was joined from, if they are known.

        Raises:
            InputError: `text` is not a valid session.
        """
        self.text = text
        session = previous and self._parse_incrementally(previous, source_sections or self.sections)
        self.session = session or finalize_session(self._parse_text(text))

    def _parse_text(self, text: str) -> Session:
        tables = parse_toml(text)
        self.format = read_format_version(tables)
        return read_tables(tables)

    @cached_property
    def sections(self) -> list[TomlSection]:
        return split_sections(self.text.removeprefix("\ufeff"))

    @cached_property
    def blocks(self) -> HistoryBlocks:
        return find_history_blocks(self.sections)

    def _parse_incrementally(
        self, previous: SessionDocument, sections: list[TomlSection]
    ) -> Session | None:
        """Return None if a full parse is needed, for example to report errors by line number."""
        known_rows, known_records = (
            previous._index_rows_by_text(),
            previous._index_records_by_line(),
        )
        blocks = find_history_blocks(sections)
        if not (known_rows or known_records) or None in blocks.values():
            return None
        rows: list[Release | None] = []
        records: list[HistoryRecord | None] = []
        unparsed_texts, has_sample = [], False
        for index, (table, text, gap) in enumerate(sections):
            if table == "release":
                row = matches.pop() if (matches := known_rows.get(text)) else None
                if row and not has_sample:  # parse one, to detect headings that conflict with it
                    row, has_sample = None, True
                rows.append(row)
                text = "" if row else text
            elif block := blocks.get(index):
                lines = block.split_lines()
                new = [line for line in lines if line not in known_records]
                records += map(known_records.get, filter(is_record_line, lines))
                text = block.opening + "\n".join(new) + block.closing
            unparsed_texts.append(text + gap)
        try:
            session = self._parse_text("".join(unparsed_texts))
            stored_ledger = session.stored_ledger
            if not self._can_reuse_rows(previous, session):
                return None
            stored_ledger = replace(
                stored_ledger,
                rows=_fill_gaps(rows, stored_ledger.rows),
                records=_fill_gaps(records, stored_ledger.records),
            )
            return finalize_session(replace(session, stored_ledger=stored_ledger))
        except InputError, ValueError:
            return None

    def _can_reuse_rows(self, previous: SessionDocument, session: Session) -> bool:
        """Return whether the rows of `previous` parse identically under the new settings."""
        old = previous.session
        if session.dataset.records != old.dataset.records:
            return False
        if (self.format, session.budget.accounting) == (previous.format, old.budget.accounting):
            return True
        return all(map(is_format_independent, {row.terms for row in old.stored_ledger.rows}))

    def _index_rows_by_text(self) -> dict[str, list[Release]]:
        texts = [section.text for section in self.sections if section.table == "release"]
        rows, known = self.session.stored_ledger.rows, defaultdict(list)
        if len(texts) == len(rows):
            for text, row in zip(reversed(texts), reversed(rows), strict=True):
                known[text].append(row)
        return known

    def _index_records_by_line(self) -> dict[str, HistoryRecord]:
        blocks, records = self.blocks.values(), self.session.stored_ledger.records
        lines = [
            x for block in blocks if block for x in filter(is_record_line, block.split_lines())
        ]
        return (
            dict(zip(lines, records, strict=True))
            if all(blocks) and len(lines) == len(records)
            else {}
        )


def _fill_gaps[T, Item](known: Sequence[T | None], parsed: Sequence[T]) -> tuple[T, ...]:
    """Replace each None in `known` with an item of `parsed`. Raise ValueError if counts differ."""
    items = list(known)
    gaps = [index for index, item in enumerate(items) if item is None]
    for index, item in zip(gaps, parsed, strict=True):
        items[index] = item
    return tuple(items)  # type: ignore[arg-type]
