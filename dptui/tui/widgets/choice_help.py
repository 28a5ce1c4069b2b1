"""Help text for the choices of the mechanism and accountant fields."""

from dptui.accounting.rules import RULES
from dptui.mechanisms.registry import MECHANISMS


def get_choice_help(key: str, choice: str) -> str:
    if key == "mechanism" and choice in MECHANISMS:
        return MECHANISMS[choice].help
    return RULES[choice].advice if key == "accounting" and choice in RULES else ""
