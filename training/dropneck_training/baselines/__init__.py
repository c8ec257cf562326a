"""What a report sets beside a model: its peers, trained and scored on the same rows, as plain results."""
