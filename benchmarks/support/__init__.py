"""What the benchmarks share: servers, simulated load, baselines and the figures that they report."""
