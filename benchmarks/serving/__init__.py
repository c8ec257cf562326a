"""Serving speed beside other Python model servers, start-up cost, and a long run of mixed requests."""
