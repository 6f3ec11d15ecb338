"""The stages of a fitted model: frozen records of arrays, with pure methods. Nothing here imports torch."""
