"""Real servers on loopback, installed into `.lab`, for the tests, the benchmarks and the fault campaign."""
