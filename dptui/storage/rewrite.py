"""Serializing a session, and rewriting only the changed lines of an existing file."""

import operator
from collections import defaultdict, deque
from collections.abc import Hashable, Sequence
from copy import replace

from dptui.model.release import PLANNED, Release
from dptui.model.session import Session
from dptui.storage.codec import (
    EDITABLE_ARRAYS,
    FORMAT_VERSION,
    TABLE_KEYS,
    WORKSHEET_FIELDS,
    ArrayRow,
    encode_stored_row,
    encode_table,
)
from dptui.storage.document import SessionDocument
from dptui.storage.history_block import HISTORY_KEY, format_history_block, update_history_sections
from dptui.storage.migration import MIGRATED_KEYS
from dptui.storage.toml.array_styles import ArrayStyle, InlineArrayStyle, TableArrayStyle
from dptui.storage.toml.edits import (
    TablePatch,
    diff_table_values,
    ensure_trailing_comma,
    format_key_lines,
    patch_inline_table,
    patch_key_lines,
)
from dptui.storage.toml.parsing import parse_toml
from dptui.storage.toml.syntax import (
    TomlSection,
    TomlStatement,
    iter_statements,
    join_sections,
    split_inline_array,
)
from dptui.values.errors import InputError, SaveError
from dptui.values.input_limits import MAX_FILE_BYTES

type RemovedRowTexts = dict[Hashable, str]
"""The text of removed rows, which an undo restores."""
_TABLE_ORDER = ("budget", "dataset", "partitions", *EDITABLE_ARRAYS, *WORKSHEET_FIELDS, HISTORY_KEY)
"""A new table is inserted above the first table that comes later in this order."""


def serialize_session(session: Session) -> str:
    parts = [
        format_key_lines(
            {"format": FORMAT_VERSION} | ({"name": session.name} if session.name else {}), "\n"
        )
    ]
    for key in _TABLE_ORDER:
        if key in EDITABLE_ARRAYS:
            rows = EDITABLE_ARRAYS[key](session)
            parts += (
                f"[[{key}]]\n" + format_key_lines(encode_stored_row(key, row), "\n") for row in rows
            )
        elif key in TABLE_KEYS and (values := encode_table(session, key)):
            parts.append(f"[{key}]\n" + format_key_lines(values, "\n"))
    if session.stored_ledger.records:
        parts.append(format_history_block(session.stored_ledger.records, "\n"))
    return _verify_round_trip("\n".join(parts), session).text


def rewrite_document(
    old: SessionDocument, new: Session, removed: RemovedRowTexts
) -> SessionDocument:
    """Return `old` edited to contain `new`, with its comments and layout preserved.

    Args:
        old: The document to edit.
        new: The session to store.
        removed: A cache of the text of removed rows, which this call reads and updates.

    Raises:
        SaveError: The new text is too large, or does not parse back to `new`.
    """
    byte_order_mark = "\ufeff" if old.text.startswith("\ufeff") else ""
    sections = _SessionEditor(old, new, removed).sections
    return _verify_round_trip(byte_order_mark + join_sections(sections), new, old, sections)


def _verify_round_trip(
    text: str,
    session: Session,
    previous: SessionDocument | None = None,
    sections: list[TomlSection] | None = None,
) -> SessionDocument:
    if len(text.encode(errors="replace")) > MAX_FILE_BYTES:
        raise SaveError(f"not saved: it would exceed the limit of {MAX_FILE_BYTES // 2**20} MiB")
    try:
        document = SessionDocument(text, previous, sections)
    except InputError as error:
        raise SaveError(f"not saved: the new text would not load: {error}") from None
    inputs = {key: encode_table(session, key) for key in WORKSHEET_FIELDS}
    expected = replace(session, **inputs)  # type: ignore[arg-type]
    if document.session != expected or document.session.stored_ledger != expected.stored_ledger:
        raise SaveError("not saved: the new text would not read back as the change made")
    document.session = session  # equal rows, but with the caller's serials
    return document


class _SessionEditor:
    def __init__(self, document: SessionDocument, new: Session, removed: RemovedRowTexts) -> None:
        self._old, self._new, self._removed = document.session, new, removed
        old, first_line = self._old, document.text[: document.text.find("\n") + 1]
        self._newline = "\r\n" if first_line.endswith("\r\n") else "\n"
        self.sections = list(document.sections)
        if not document.text.endswith("\n"):
            table, text, gap = self.sections[-1]
            ends = (text, gap + self._newline) if gap else (text + self._newline, gap)
            self.sections[-1] = TomlSection(table, *ends)
        self._is_migrating = document.format < FORMAT_VERSION
        self._is_adding_implied_keys = False
        self.sections = update_history_sections(
            self.sections,
            document.blocks,
            old.stored_ledger.records,
            new.stored_ledger.records,
            self._newline,
        )
        self._edit_top()
        for key in TABLE_KEYS:
            if (patch := self._build_table_patch(key)).changes:
                self._edit_table(key, patch)
        for key, get_rows in EDITABLE_ARRAYS.items():
            before, after = get_rows(old), get_rows(new)
            is_same = len(before) == len(after) and all(
                map(operator.is_, before, after, strict=True)
            )
            self._is_adding_implied_keys = self._needs_implied_keys(key, after)
            if self._is_adding_implied_keys or not is_same:
                self._edit_array(key, before, after)

    def _edit_top(self) -> None:
        changes: dict[str, object] = {"format": FORMAT_VERSION} if self._is_migrating else {}
        if self._old.name != self._new.name:
            changes["name"] = self._new.name or None
        if changes:
            _, text, gap = self.sections[0]
            gap = gap if text else gap or self._newline
            self.sections[0] = TomlSection(
                "", self._patch_top_section(TablePatch(changes, {})), gap
            )

    def _build_table_patch(self, key: str) -> TablePatch:
        old, new = self._old, self._new
        changes = diff_table_values(encode_table(old, key), encode_table(new, key))
        if key != "budget":
            return TablePatch(changes, {})
        if new.has_spend_history and old.budget.order is None:
            changes.pop("order", None)  # chosen by the first spend, and kept in its lock
        return TablePatch(
            changes, {"accounting": new.budget.accounting} if "rho" in changes else {}
        )

    def _needs_implied_keys(self, key: str, rows: Sequence[ArrayRow]) -> bool:
        """Return whether an unchanged row may need additional keys to keep its meaning."""
        if key not in ("release", "frozen"):
            return False
        distinct_terms = {row.terms for row in rows if isinstance(row, Release)}
        relevant_keys = {"records", *MIGRATED_KEYS} if self._is_migrating else {"records"}
        return any(not relevant_keys.isdisjoint(terms.values()) for terms in distinct_terms)

    def _find_insertion_index(self, key: str) -> int:
        """Return the index at which to insert the first section of the table `key`."""
        later, start = (
            _TABLE_ORDER[_TABLE_ORDER.index(key) + 1 :],
            self._find_section_index("budget") or 0,
        )
        matches = (n for n, x in enumerate(self.sections) if n > start and x.table in later)
        return next(matches, len(self.sections))

    def _set_text(self, index: int, text: str) -> None:
        self.sections[index] = self.sections[index]._replace(text=text)

    def _patch_top_section(self, patch: TablePatch, table: str = "") -> str:
        return patch_key_lines(self.sections[0].text, patch, self._newline, table)

    def _find_top_level_statement(self, key: str) -> TomlStatement | None:
        """Return the statement that defines `key` before the first heading, if any."""
        matches = iter_statements(self.sections[0].text)
        return next((s for s in matches if (s.table or s.key) == key), None)

    def _find_section_index(self, key: str) -> int | None:
        return next((n for n, section in enumerate(self.sections) if section.table == key), None)

    def _edit_table(self, key: str, patch: TablePatch) -> None:
        top = self.sections[0].text
        if (index := self._find_section_index(key)) is not None:
            self._set_text(index, patch_key_lines(self.sections[index].text, patch, self._newline))
        elif (inline := self._find_top_level_statement(key)) is None:
            text = f"[{key}]{self._newline}{format_key_lines(patch.changes, self._newline)}"
            split_index = self._find_insertion_index(key)
            head, tail = self.sections[:split_index], self.sections[split_index:]
            TableArrayStyle(key, self._newline).insert_section(
                head, TomlSection(key, text), is_last=not tail
            )
            self.sections = head + tail
        elif inline.table:
            self._set_text(0, self._patch_top_section(patch, key))
        else:
            start, end = inline.value_start, inline.value_end
            self._set_text(0, top[:start] + patch_inline_table(top[start:end], patch) + top[end:])

    def _edit_array(self, key: str, old: Sequence[ArrayRow], new: Sequence[ArrayRow]) -> None:
        if (inline := self._find_top_level_statement(key)) is None:
            first = self._find_section_index(key)
            # TOML keys are case-sensitive, so keep the file's spelling of the heading.
            (name,) = parse_toml(self.sections[first].text) if first else (key,)
            style: ArrayStyle = TableArrayStyle(
                name if name.isalpha() else f'"{name}"', self._newline
            )
            self.sections = self._replace_rows(self.sections, key, old, new, style)
            return
        *items, tail = split_inline_array(self.sections[0].text, inline)
        line = items[-1].text.rstrip().rpartition("\n")[2]
        indent = line[: len(line) - len(line.lstrip())] if old else "  "
        style = InlineArrayStyle(key, self._newline, indent)
        head, *rows = self._replace_rows(items, key, old, new, style)
        rows[:-1] = [row._replace(text=ensure_trailing_comma(row.text)) for row in rows[:-1]]
        self._set_text(0, join_sections([head, *rows, tail]))

    def _replace_rows(
        self,
        sections: list[TomlSection],
        key: str,
        old: Sequence[ArrayRow],
        new: Sequence[ArrayRow],
        style: ArrayStyle,
    ) -> list[TomlSection]:
        slots = [index for index, section in enumerate(sections) if section.table == key]
        if len(slots) != len(old):
            raise SaveError(f"not saved: its [[{key}]] headings use unsupported syntax")
        before, after = (0, 0) if self._is_adding_implied_keys else _count_unchanged_ends(old, new)
        end = (
            self._find_insertion_index(key)
            if sections is self.sections and not slots
            else len(sections)
        )
        start = slots[before - 1] if before else slots[0] - 1 if slots else end - 1
        slots, old = slots[before : len(old) - after], old[before : len(old) - after]
        rows = [(row, sections[slot].text) for row, slot in zip(old, slots, strict=True)]
        texts = self._build_row_texts(key, rows, new[before : len(new) - after], style)
        # Retained rows fill the retained slots in their new order. The others are inserted or
        # removed.
        kept = sorted(slots[source] for source, _ in texts if source is not None)
        kept_texts, insertions = {}, defaultdict[int, list[TomlSection]](list)
        free_slots, last = iter(kept), start
        for source, text in texts:
            if source is None:
                insertions[last].append(TomlSection(key, text))
            else:
                kept_texts[last := next(free_slots)] = text
        edited, removed_slots, stop = (
            sections[:start],
            set(slots).difference(kept),
            max([start, *slots]) + 1,
        )
        for index, section in enumerate(sections[start:stop], start):
            if index in removed_slots:
                style.remove_section(edited, section)
            else:
                edited.append(
                    TomlSection(section.table, kept_texts.get(index, section.text), section.gap)
                )
            for insertion in insertions.get(index, ()):
                style.insert_section(edited, insertion, is_last=index == len(sections) - 1)
        return edited + sections[stop:]

    def _build_row_texts(
        self,
        key: str,
        old: Sequence[tuple[ArrayRow, str]],
        new: Sequence[ArrayRow],
        style: ArrayStyle,
    ) -> list[tuple[int | None, str]]:
        """Return, for each new row, the index of its source row in `old`, and its text."""
        sources = _find_source_indices([row for row, _ in old], new)
        for index in set(range(len(old))).difference(sources):
            row, text = old[index]
            if not self._is_migrating or not self._is_adding_implied_keys:
                self._removed[self._get_removed_row_key(style, self._old, row)] = text
        texts = []
        for row, source in zip(new, sources, strict=True):
            if source is None:
                restored = self._removed.pop(self._get_removed_row_key(style, self._new, row), None)
                text = restored or style.format_row(encode_stored_row(key, row))
            else:
                before, text = old[source]
                patch = self._build_row_patch(key, before, row)
                text = style.patch_row(text, patch) if any(patch) else text
            texts.append((source, text))
        return texts

    def _get_removed_row_key(self, style: ArrayStyle, session: Session, row: ArrayRow) -> Hashable:
        """Return a cache key with every input that the text of `row` depends on."""
        known_as = row.known_as if isinstance(row, Release) else None
        return style.name, self._newline, session.dataset.records, row, known_as

    def _build_row_patch(self, key: str, old: ArrayRow, new: ArrayRow) -> TablePatch:
        changes = (
            {}
            if old is new
            else diff_table_values(encode_stored_row(key, old), encode_stored_row(key, new))
        )
        if not isinstance(new, Release):
            return TablePatch(changes, {})
        terms = new.terms.values()
        for new_key, old_key in MIGRATED_KEYS.items() if self._is_migrating else ():
            if new_key in terms:
                changes |= {old_key: terms.get(old_key), new_key: terms[new_key]}
        # A batch size may depend on the dataset's record count. Store it, so that a later change to
        # the dataset does not alter the cost.
        is_past = key == "frozen" or new.status != PLANNED
        needs_explicit_records = "records" in terms and (
            is_past or terms["records"] != self._new.dataset.records
        )
        return TablePatch(changes, {"records": terms["records"]} if needs_explicit_records else {})


def _count_unchanged_ends(old: Sequence[ArrayRow], new: Sequence[ArrayRow]) -> tuple[int, int]:
    """Return the lengths of the common prefix and suffix, comparing rows by identity."""
    max_count = min(len(old), len(new))
    before = next((n for n in range(max_count) if old[n] is not new[n]), max_count)
    after = next(
        (n for n in range(max_count - before) if old[~n] is not new[~n]), max_count - before
    )
    return before, after


def _find_source_indices(old: Sequence[ArrayRow], new: Sequence[ArrayRow]) -> list[int | None]:
    """Return, for each new row, the index of the old row that it was derived from."""
    indices_by_key = defaultdict[Hashable, deque[int]](deque)
    for index, row in enumerate(old):
        indices_by_key[_get_row_key(row)].append(index)
    return [
        matches.popleft() if (matches := indices_by_key.get(_get_row_key(row))) else None
        for row in new
    ]


def _get_row_key(row: ArrayRow) -> Hashable:
    return row.serial if isinstance(row, Release) else row
