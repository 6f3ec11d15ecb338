"""Read and write EEG recordings and their events."""
