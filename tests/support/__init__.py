"""Helpers and stand-ins for the tests and the benchmarks."""
