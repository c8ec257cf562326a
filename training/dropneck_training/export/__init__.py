"""From trained torch modules to a checked model folder."""
