"""Users' files to frames and back. Only the workflows use it."""
