"""Scores of an exported model. They need scikit-learn, and no torch."""
