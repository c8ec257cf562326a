"""An integer network over the time of a window. `method.py` has the steps of its training."""
