"""Real processes and sockets for the tests, the fault harness and the benchmarks."""
