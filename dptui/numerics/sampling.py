"""Privacy amplification by Poisson sampling."""

import math


def compute_amplified_epsilon(epsilon: float, rate: float, margin: float = 1 + 1e-15) -> float:
    """Return ln(1 + q(e^ε − 1)), rounded up: Balle, Barthe and Gaboardi 2018, Theorem 8."""
    if epsilon < 700:
        return math.log1p(rate * math.expm1(epsilon)) * margin
    return (epsilon + math.log(rate + math.exp(-700))) * (1 + 1e-14)


def compute_inclusion_probability(rate: float, record_count: int) -> float:
    """Return the probability that any of `record_count` records is sampled, rounded up."""
    if record_count == 1 or rate >= 1:
        return rate
    return min(-math.expm1(record_count * math.log1p(-rate)) * (1 + 1e-15), 1.0)
