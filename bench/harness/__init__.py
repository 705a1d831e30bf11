"""What the benchmarks share: their cases, processes, timing, checks and reports."""
