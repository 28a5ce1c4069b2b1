"""Decode terminal input bytes into key, mouse and paste events.

Letters are commands in the ledger, so an unrecognized escape sequence is discarded entirely and
never emitted as keys. ESC followed by a key is always two key events: a slow connection can deliver
both in one read, and the app has no Alt bindings.
"""

import codecs
import re
from collections.abc import Iterator

from textual import constants, events
from textual.message import Message

from dptui.tui.textual_hooks import SequenceParser

_COMPLETE_SEQUENCE = re.compile(
    rb"""
    \x1b\[200~ (?P<paste>.*?) \x1b\[201~
    | \x1b\[M (?P<old_mouse>...)
    | (?P<sequence> \x1b (?! \[200~ | \[M | \[\[\Z) (?: \[\[[A-E] | \[[0-?]*[ -/]*[@-~] | O[@-~]))
    | (?P<reply> \x1b (?: \]\d | P[\d>!] ) [^\x07\x1b]* (?: \x07 | \x1b\\ ))
    """,
    re.VERBOSE | re.DOTALL,
)
_PARTIAL_SEQUENCE = re.compile(rb"\x1b\[(?:200~(?P<paste>.*)|M.{0,2}|\[|[0-?]*[ -/]*)\Z", re.DOTALL)
_SEQUENCE_TIMEOUT_SECONDS = 1.0

_KITTY_KEY = re.compile(r"\x1b\[(\d+)[\d:]*(?:;(\d*)[\d:]*(?:;(\d+))?)?u")
_KITTY_KEYPAD = dict(zip(range(57399, 57417), "0123456789./*-+\r=,", strict=True))
_SHIFT, _LOCKS = 1, 64 | 128
_PRINTABLE = range(32, 127)


class TerminalInput:
    def __init__(self) -> None:
        self._buffer = b""
        # An invalid UTF-8 byte becomes �. If it were dropped, 1·5 would become 15.
        self._decode = codecs.getincrementaldecoder("utf-8")("replace").decode
        self._parser = SequenceParser()

    @property
    def flush_timeout(self) -> float:
        """The idle time in seconds after which the caller must call `flush`."""
        is_in_a_sequence = len(self._buffer) > len(b"\x1b[")
        return _SEQUENCE_TIMEOUT_SECONDS if is_in_a_sequence else constants.ESCAPE_DELAY

    def feed(self, data: bytes) -> Iterator[Message]:
        self._buffer += data
        while self._buffer:
            if match := _COMPLETE_SEQUENCE.match(self._buffer):
                self._buffer = self._buffer[match.end() :]
                yield from self._parse_sequence(match)
            elif self._buffer in (b"\x1b", b"\x1bO") or _PARTIAL_SEQUENCE.match(self._buffer):
                return
            else:
                text, escape, rest = self._buffer[1:].partition(b"\x1b")
                text, self._buffer = self._buffer[:1] + text, escape + rest
                yield from self._parse_text(self._decode(text))

    def flush(self) -> Iterator[Message]:
        """Emit the events for the buffered bytes, and discard an incomplete escape sequence."""
        buffered, self._buffer = self._buffer, b""
        partial_match = _PARTIAL_SEQUENCE.match(buffered)
        if partial_match and partial_match["paste"]:
            yield events.Paste(partial_match["paste"].decode(errors="replace"))
        yield from self._parse_text(self._decode(b"" if partial_match else buffered, True))

    def _parse_text(self, text: str) -> Iterator[Message]:
        for character in text:
            if character == "\x1b":
                yield events.Key("escape", character)
            else:
                yield from self._parser.parse(character)

    def _parse_sequence(self, match: re.Match[bytes]) -> Iterator[Message]:
        if match["paste"]:
            yield events.Paste(match["paste"].decode(errors="replace"))
        elif report := match["old_mouse"]:
            yield from self._parser.parse(_convert_x10_to_sgr(*(byte - 32 for byte in report)))
        elif sequence := match["sequence"]:
            text = _decode_kitty_key(sequence.decode())
            yield from self._parse_text(text) if text else self._parser.parse(sequence.decode())


def _convert_x10_to_sgr(buttons: int, column: int, row: int) -> str:
    """Convert an X10 mouse report, which a reattached terminal may send, to SGR format.

    X10 does not identify the released button, so a release is attributed to the left one.
    """
    is_release = buttons & 0b1100011 == 0b11
    return f"\x1b[<{buttons - 3 * is_release};{column};{row}{'m' if is_release else 'M'}"


def _decode_kitty_key(sequence: str) -> str:
    """Return the text of a kitty key `sequence`, or "". Some terminals omit it for the keypad."""
    if len(sequence) > SequenceParser.MAX_SEQUENCE_LENGTH or not (
        match := _KITTY_KEY.fullmatch(sequence)
    ):
        return ""
    key, modifiers, text = int(match[1]), (int(match[2] or 1) - 1) & ~_LOCKS, int(match[3] or 0)
    if modifiers not in (0, _SHIFT):
        return ""
    if text:
        return chr(text) if text in _PRINTABLE else ""  # Textual decodes all other text
    if key in _PRINTABLE and not modifiers:
        return chr(key)
    if key in _PRINTABLE and chr(key).isalpha():
        return chr(key).upper()
    return _KITTY_KEYPAD.get(key, "")
