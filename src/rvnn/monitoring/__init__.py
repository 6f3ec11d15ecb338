"""What a fitted model can tell about its sensors, its answers and its filters."""
