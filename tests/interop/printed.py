"""What the calibrator and the manual print for other libraries, as a user would copy it."""

import json
import os
import re
import subprocess
from pathlib import Path
from typing import NamedTuple

ADAPTERS_PAGE = Path(__file__).parents[2] / "docs" / "guides" / "adapters.md"


class Printed(NamedTuple):
    text: str
    figures: dict

    def calls(self, library):
        """Return `(name, arguments)` for the call of `library` and each of its dependent calls."""
        block = re.search(rf"^{library} .*\n((  |in a |for its ).*\n)*", self.text, re.M)[0]
        calls = re.findall(r"^(\S.*)\n((?:  .*\n)*)", block, re.M)
        return [(name, ", ".join(arguments.split())) for name, arguments in calls]


def printed(flags):
    """Run `dptui calibrate` with `flags`, and return its text and JSON output."""

    def run_calibrate(*extra_flags):
        command = [os.environ["DPTUI"], "calibrate", *flags.split(), *extra_flags]
        result = subprocess.run(command, capture_output=True, text=True, check=False)
        assert not result.returncode, result.stderr
        return result.stdout

    return Printed(run_calibrate(), json.loads(run_calibrate("--json")))


def run_manual(heading):
    """Run the adapters page's section `heading` in the working directory.

    Returns the file name of the page's example session.
    """
    manual = ADAPTERS_PAGE.read_text("utf-8")
    file_name, session_text = re.search(r"```toml (\S+)\n(.*?)```", manual, re.S).groups()
    Path(file_name).write_text(session_text, "utf-8")
    section = manual.split(f"\n## {heading}\n")[1].split("\n## ")[0]
    namespace = {}
    for code in re.findall(r"```py\n(.*?)```", section, re.S):
        exec(code, namespace)
    return file_name
