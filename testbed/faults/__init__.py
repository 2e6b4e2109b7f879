"""The fault test, which `ARCHITECTURE.md` describes. `python -m testbed.faults CALLS SEED` runs it."""
