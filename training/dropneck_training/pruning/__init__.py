"""Cutting a BERT-like embedder down to one task: what its parts cost, which stay, and their tuning."""
