"""Combine the readouts by stacking, and put conformal intervals around the result."""
