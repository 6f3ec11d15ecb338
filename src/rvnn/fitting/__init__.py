"""One `fit_*` function for each stage. Fitting runs on torch tensors, through the formulas in `model`."""
