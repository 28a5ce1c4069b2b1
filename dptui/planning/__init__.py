"""Noise calibration, study planning, budget allocation, review and plan comparison."""
