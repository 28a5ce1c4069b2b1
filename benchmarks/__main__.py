"""Runs the benchmarks named in `sys.argv`, or all of them, each in its own process."""

import subprocess
import sys

BENCHMARKS = ("accounting", "calibration", "mechanisms", "corners", "periods", "app", "commands")

for name in sys.argv[1:] or BENCHMARKS:
    print(f"\n── {name} ".ljust(80, "─"), flush=True)
    subprocess.run([sys.executable, "-m", f"benchmarks.{name}"], check=True)
