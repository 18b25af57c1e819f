"""One script a paper, the leaderboard and the benchmarks. Run them from the repository root with `python -m`."""
