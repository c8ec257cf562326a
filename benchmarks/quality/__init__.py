"""What the models keep, beside other selectors and quantisers. docs/benchmarks/ has the methods."""
