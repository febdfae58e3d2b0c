"""torch2pb beside its peers, in one run. `python -m benchmarks [SECTION...]` rewrites docs/benchmarks.md."""
