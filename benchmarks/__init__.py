"""Regenerates the figures of docs/benchmarks.md."""
