"""The publication's experiment: its models and ours, under rising damage."""
