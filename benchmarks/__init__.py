"""Speed and scale, beside the peers. Run `python -m benchmarks` on an otherwise idle machine."""
