"""Find the cells that cannot be trusted, and fill them from the others."""
