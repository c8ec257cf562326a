"""Cutting a BERT-like embedder down to one task: what its parts cost, which of them stay, and their tuning."""
