"""Fit and update the readouts of `rvnn.model.readouts`."""
