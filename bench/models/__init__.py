"""The models and the data that the benchmarks run on."""
