"""The benchmark that tools/benchmark runs."""
