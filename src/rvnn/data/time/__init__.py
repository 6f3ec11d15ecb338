"""Read dates and times, and find the columns that tell when a row was measured."""
