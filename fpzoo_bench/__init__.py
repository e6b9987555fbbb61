"""Measure how well image classifiers withstand black-box adversarial attacks."""

__version__ = "0.1.0"
