"""Each job once, as a function that returns a record."""
