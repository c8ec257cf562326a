"""Which features the embedded inputs give: the whole embedder's or a cut one's, and perhaps their summary."""
