"""Making a model folder from networks that were trained elsewhere. Nothing here imports torch."""
