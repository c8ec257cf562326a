"""Which features a text model reads: the whole embedder's or a cut one's, with or without word scores."""
