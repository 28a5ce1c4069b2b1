"""Runs commands with the jitter mechanism in the current directory, and prints the results."""

import json
from pathlib import Path

from dptui.mechanisms.privacy_parameters import get_mechanism_keys
from tests.support import run_cli

if __name__ == "__main__":
    Path("s.toml").write_text(
        '[budget]\nepsilon = 2\n[[release]]\nname = "A"\n'
        'status = "planned"\nmechanism = "jitter"\nspread = 20\n'
    )
    Path("t.csv").write_text("name,status,mechanism,Spread\nB,spent,jitter,8\n")
    exit_statuses = [
        run_cli("spend", "s.toml", "--name", "C", "--mechanism", "jitter", "--spread", 4).status,
        run_cli("import", "s.toml", "t.csv").status,
    ]
    before = run_cli("status", "s.toml", "--json").json["epsilon_projected"]
    exit_statuses.append(run_cli("allocate", "s.toml", "--how", "even").status)
    print(
        json.dumps(
            {
                "exit_statuses": exit_statuses,
                "before": before,
                "after": run_cli("status", "s.toml", "--json").json["epsilon_projected"],
                "calibrated": run_cli("calibrate", "jitter", "--epsilon", 0.5, "--json").json[
                    "release"
                ],
                "report": run_cli("report", "s.toml").out,
                "export": run_cli("export", "s.toml").out,
                "form": get_mechanism_keys("jitter"),
            }
        )
    )
