"""Where the model files of earlier releases lie, by format, each beside what it answered then."""

from pathlib import Path

MODELS = Path(__file__).parent / "models"
