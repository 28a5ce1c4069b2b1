"""Times opake-accounting under Python 3.13, the last version that it supports.

Each input line is the JSON array [noise_multiplier, sampling_rate, steps, delta, grid]. Each
output line is [epsilon, cpu_seconds].
"""

import json
import sys
import time

# The Rust functions themselves, because the package that wraps them requires PyTorch.
from opake.api.accounting.core import _native as opake

for line in sys.stdin:
    noise_multiplier, sampling_rate, steps, delta, grid = json.loads(line)
    start = time.thread_time()
    noise = opake.gaussian_pld(noise_multiplier, opake.DiscretizationConfig(discretization=grid))
    epsilon = opake.poisson_pld(noise, sampling_rate).self_compose(steps).epsilon_at(delta)
    print(json.dumps([epsilon, time.thread_time() - start]), flush=True)
