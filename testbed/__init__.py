"""Real servers and stand-ins on loopback, shared by the tests, the benchmarks and the demo."""

from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
