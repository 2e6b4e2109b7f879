"""Runs the named benchmarks, or all, and prints Markdown tables. It fails if an answer is wrong, not if it is slow."""

from __future__ import annotations

import importlib
import pkgutil
import sys
import tempfile
from pathlib import Path

import benches
from benches.report import Report


def main() -> None:
    names = sys.argv[1:] or [found.name for found in pkgutil.iter_modules(benches.__path__) if found.name[0] != "_"]
    report = Report()
    for module in (importlib.import_module(f"benches.{name}") for name in names):
        if hasattr(module, "run"):
            print(f"\n{module.__name__}\n\n| case | clickwit | peer | result | target | |\n{'|---' * 6}|", flush=True)
            with tempfile.TemporaryDirectory(prefix="clickwit-bench-") as root:
                module.run(report, Path(root))
    verdicts = [figure.met for figure in report.figures]
    print(f"\n{verdicts.count(True)} targets met, {verdicts.count(False)} missed")


main()
