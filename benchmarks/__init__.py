"""npugate measured beside HAMi and beside baselines. See docs/benchmarks.md."""
