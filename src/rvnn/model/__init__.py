"""A fitted model: a chain of frozen records of arrays. Each formula takes NumPy arrays and torch tensors alike."""
