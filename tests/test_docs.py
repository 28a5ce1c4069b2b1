"""The manual's examples produce the output shown, and its links and app keys are current."""

import re
import shlex
from pathlib import Path

import pytest

from dptui.storage.discovery import get_example_paths
from dptui.tui.dialogs.help import list_declared_bindings
from dptui.tui.panes.ledger import LedgerPane
from dptui.tui.panes.stepper import StepperPane
from dptui.tui.panes.worksheet import WorksheetPane
from dptui.tui.session_screen import SessionScreen
from tests.support import run_cli

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/**/*.md"))]
FENCE = re.compile(r"^```(\w+) ?(\S*)\n(.*?)^```$", re.M | re.S)


@pytest.fixture(autouse=True)
def isolated_environment(tmp_path, monkeypatch, set_time):
    monkeypatch.chdir(tmp_path)
    set_time("2027-03-01T12:00")


def get_page_id(page):
    return str(page.relative_to(ROOT))


def normalize_whitespace(text):
    return " ".join(text.split())


def read_prose(page):
    return FENCE.sub("", page.read_text("utf-8"))


def list_anchors(page):
    """Return the anchor that GitHub generates for each heading of `page`."""
    headings = re.findall(r"^#+ (.*)", read_prose(page), re.M)
    return [re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings]


def check_transcript(transcript):
    """Run the command in `transcript` and match any output shown, where `…` is a wildcard."""
    command, _, shown_output = transcript.partition("\n")
    result = run_cli(*shlex.split(command, comments=True)[1:])
    assert (result.status != 0) == shown_output.startswith("dptui:"), (command, result.err)
    if expected := normalize_whitespace(shown_output):
        pattern = ".*".join(re.escape(fragment.strip()) for fragment in expected.split("…"))
        assert re.fullmatch(pattern, normalize_whitespace(result.out + result.err)), command


@pytest.mark.parametrize("page", PAGES, ids=get_page_id)
def test_page_examples_produce_shown_output(page):
    text = page.read_text("utf-8")
    assert text.startswith("# ")
    for language, file_name, body in FENCE.findall(text):
        if file_name:
            Path(file_name).write_text(body, "utf-8")
        elif language == "python":
            exec(body, {})
        elif language == "console":
            for transcript in re.split(r"^\$ ", body.replace("\\\n", ""), flags=re.M)[1:]:
                check_transcript(transcript)


@pytest.mark.parametrize("page", [*PAGES, ROOT / "CHANGELOG.md"], ids=get_page_id)
def test_page_links_and_anchors_resolve(page):
    for link in re.findall(r"\]\(([^):]+)\)", read_prose(page)):
        relative_path, _, anchor = link.partition("#")
        target = page.parent / relative_path if relative_path else page
        assert target.exists(), link
        assert not anchor or anchor in list_anchors(target), link


@pytest.mark.parametrize(
    "command", ["new", "status", "spend", "calibrate", "plan", "export", "report"]
)
def test_command_help_examples_run(command):
    if command != "new":
        Path("clinic.toml").write_bytes(get_example_paths()["clinic"].read_bytes())
        run_cli("new", "daily.toml", "--epsilon", 2, "--delta", 1e-7, "--accounting", "zcdp")
    lines = re.findall(r"^  dptui ([^>\n]*)", run_cli(command, "--help").out, re.M)
    assert lines
    for line in lines:
        assert run_cli(*shlex.split(line)).status < 2, line


@pytest.mark.parametrize("widget_class", [SessionScreen, LedgerPane, StepperPane, WorksheetPane])
def test_manual_lists_every_app_key(widget_class):
    manual = (ROOT / "docs" / "reference" / "app.md").read_text("utf-8")
    for binding in list_declared_bindings(widget_class):
        for key in binding.key.split(","):
            assert len(key) > 1 or f"`{key}`" in manual, key
