"""The inputs, clocks, servers and reports that the speed benchmarks share."""
