"""Fit and update the repairs of `rvnn.model.repair`."""
