"""Synthetic data, seeded damage, and loaders for your own downloads of three public sets of recordings."""

from rvnn.datasets.damage import damage_recordings, damage_table
from rvnn.datasets.loaders import Recordings, load_daily_sports, load_kramer_ecog, load_mhealth
from rvnn.datasets.synthetic import LowRankRegression, make_low_rank_regression

__all__ = [
    "LowRankRegression",
    "Recordings",
    "damage_recordings",
    "damage_table",
    "load_daily_sports",
    "load_kramer_ecog",
    "load_mhealth",
    "make_low_rank_regression",
]
