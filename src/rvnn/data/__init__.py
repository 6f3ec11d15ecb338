"""What X is: names, cells, columns, epochs and fingerprints."""
