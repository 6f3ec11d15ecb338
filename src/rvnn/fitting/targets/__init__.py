"""Code the targets, and screen them for outliers and for leakage."""
