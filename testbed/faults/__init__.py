"""The fault test, which `docs/testing.md` describes. `python -m testbed.faults CALLS SEED` runs it."""
