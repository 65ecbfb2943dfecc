"""What the benchmarks share: servers, simulated load, a baseline and the figures that they report."""
