"""What several benchmarks share: timing, peers, and planted mistakes."""
