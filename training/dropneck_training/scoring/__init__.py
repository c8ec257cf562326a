"""Scores of an exported model, and of its peers."""
