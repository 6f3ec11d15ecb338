"""Fit and update the stacking weights and the conformal intervals."""
