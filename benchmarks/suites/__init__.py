"""The benchmarks, a module for each area. Each imports its peers only when it runs."""
