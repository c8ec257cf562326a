"""The peers that a report compares a model with. They are trained and scored on the model's own rows."""
