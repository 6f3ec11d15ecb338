"""Covariance estimates for data with missing and outlying cells, and conditioning on them."""
