"""Conversion between privacy parameters, noise level and accuracy."""
