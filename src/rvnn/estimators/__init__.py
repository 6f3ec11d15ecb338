"""The scikit-learn classes. They validate, delegate and store."""
