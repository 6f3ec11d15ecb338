"""From data to a fitted predictor: signals, the loop, the choice of γ, the closed-form readouts and their blend."""
