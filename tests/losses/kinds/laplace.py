from tests.losses import oracles
from tests.losses.builders import make_laplace

EXAMPLES = [
    (make_laplace(size), lambda k, size=size: oracles.build_laplace_pair(size * k))
    for size in (0.25, 4)
]
