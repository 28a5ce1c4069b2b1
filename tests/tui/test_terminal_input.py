import random

import pytest
from textual import events

from dptui.tui.terminal_input import TerminalInput


def decode_chunks(*chunks):
    """Decode `chunks`, and return the `describe_message` value of each event."""
    reader = TerminalInput()
    messages = [*(message for chunk in chunks for message in reader.feed(chunk)), *reader.flush()]
    return [describe_message(message) for message in messages]


def describe_message(message):
    match message:
        case events.Key():
            return message.character if message.is_printable else message.key
        case events.MouseEvent():
            return type(message).__name__, message.x, message.y
        case events.Paste():
            return "paste", message.text
    return type(message).__name__


CASES = {
    "é1".encode(): ["é", "1"],
    b"1\xb75": ["1", "\ufffd", "5"],
    b"caf\xe9": ["c", "a", "f", "\ufffd"],
    b"\x1b3": ["escape", "3"],
    b"\x1b\x1b": ["escape", "escape"],
    b"\x1bO": ["escape", "O"],
    b"\x1b[A\x1bOB\x1b[6~\x1b[Z\x1b[[A": ["up", "down", "pagedown", "shift+tab", "f1"],
    b"\x1bOq\x1bOn\x1bOu": ["1", ".", "5"],
    # An old-style report is three bytes, each 32 more than the button, the column and the row.
    b"\x1b[M \xa0%\x1b[M#\xa0%d": [("MouseDown", 127, 4), ("MouseUp", 127, 4), "d"],
    b"\x1b[M`\xc3\xa9x": [("MouseScrollUp", 162, 136), "x"],
    b"\x1b[<0;3;4M": [("MouseDown", 2, 3)],
    # The kitty protocol: the keypad, with num lock, with its text, and then other keys.
    b"\x1b[57400u\x1b[57409u\x1b[57404u": ["1", ".", "5"],
    b"\x1b[57409;129u\x1b[57412;129u\x1b[57414;129u": [".", "-", "enter"],
    b"\x1b[57409;129;44u": [","],
    b"\x1b[46u\x1b[97;2u\x1b[59;2;58u\x1b[233;;233u": [".", "A", ":", "é"],
    b"\x1b[112;5u\x1b[27u\x1b[9;2u": ["ctrl+p", "escape", "shift+tab"],
    b"\x1b[200~d\x1b[Ax\x1b[201~": [("paste", "d\x1b[Ax")],
    b"\x1b[200~cut off": [("paste", "cut off")],
    # An unrecognized sequence must not be emitted as keys, which would run commands.
    b"\x1b[?62;22cj": ["j"],
    b"\x1b[99999999uj": ["j"],
    b"\x1b[" + b"1;" * 40 + b"dj": ["j"],
    b"j\x1b[12;": ["j"],
}


@pytest.mark.parametrize(("data", "expected"), CASES.items())
def test_decoding_is_independent_of_chunk_boundaries(data, expected):
    assert decode_chunks(data) == expected
    assert decode_chunks(*(bytes([byte]) for byte in data)) == expected


def test_terminal_reply_is_discarded():
    assert decode_chunks(b"\x1b]11;rgb:dd/dd/dd\x07j\x1bP>|tmux 3.4\x1b\\k") == ["j", "k"]


def test_decoder_recovers_after_random_bytes():
    rng = random.Random(5)
    pieces = [*CASES, b"\x1b[", b"\x1b[M", b"\x1b[<", b"48;0;0;0;0t", b";", b":", b"u", b"M", b"9"]
    for _ in range(500):
        reader = TerminalInput()
        for _ in range(8):
            list(reader.feed(rng.choice([rng.choice(pieces), rng.randbytes(3)])))
        list(reader.flush())
        assert [describe_message(message) for message in reader.feed(b"q")] == ["q"]
