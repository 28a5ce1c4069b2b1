from pathlib import Path

from dptui.presentation.blocks import Heading
from dptui.presentation.glossary import build_glossary_blocks, format_glossary_page

GLOSSARY_PATH = Path(__file__).parents[2] / "docs" / "glossary.md"


def test_docs_page_matches_glossary():
    regenerate_command = "python -m dptui.presentation.glossary > docs/glossary.md"
    assert GLOSSARY_PATH.read_text(encoding="utf-8") == format_glossary_page(), regenerate_command


def test_glossary_defines_displayed_terms():
    terms = {
        block.text.split(" (")[0] for block in build_glossary_blocks() if isinstance(block, Heading)
    }
    assert terms >= {"ε", "δ", "ρ", "Sensitivity", "Composition"}
    assert terms >= {"Noise-to-signal ratio f", "Fold-error"}
