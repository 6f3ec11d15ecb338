"""The experiments of "Robust Covariance Neural Networks", on the public API."""
