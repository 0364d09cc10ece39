"""Scripts that measure the default model on the real data. Each is `python -m benchmarks.NAME`."""
