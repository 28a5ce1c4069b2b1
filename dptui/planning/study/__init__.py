"""The study planner: the error model f = d/(εN) and the noisy mean estimator."""
