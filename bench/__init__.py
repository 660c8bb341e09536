"""The benchmark suite: `./dev bench --help`."""
