"""Robust Covariance Neural Networks: learn from correlated data with holes and spikes."""

import lazy_loader

__version__ = "0.3.0"

# The public names are in __init__.pyi. Each is imported on first use, so that `rvnn --help` waits for none.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
