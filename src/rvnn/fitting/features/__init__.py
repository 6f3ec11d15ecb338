"""Fit the front ends of `rvnn.model.features`."""
