"""Differentially private mechanisms, one per module, and the privacy parameters of a release."""
