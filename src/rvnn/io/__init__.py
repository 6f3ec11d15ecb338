"""Data and model files to arrays and back."""
