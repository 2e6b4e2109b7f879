"""Timing things side by side, and holding the figures against their targets."""

from __future__ import annotations

import os
import statistics
import time
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path

# Below 1, a quick run that shows only that the benchmarks work.
SCALE = float(os.environ.get("BENCH_SCALE", "1"))


def scaled(count: int) -> int:
    return max(1, int(count * SCALE))


def race(*runners: Callable[[], object], rounds: int, before: Callable[[], object] = lambda: None) -> list[float]:
    """Each runner's median time in seconds. They take turns, so that noise falls on all. `before` is not timed."""
    times: list[list[float]] = [[] for _ in runners]
    for _ in range(rounds):
        for runner, own in zip(runners, times, strict=True):
            before()
            start = time.perf_counter()
            runner()
            own.append(time.perf_counter() - start)
    return [statistics.median(own) for own in times]


def size_of(folder: Path) -> int:
    return sum(path.stat().st_size for path in folder.rglob("*"))


def shown(value: float, unit: str) -> str:
    if unit == "s":
        return f"{value * 1000:.3g} ms" if value < 0.9995 else f"{value:.3g} s"
    if unit == "B":
        return f"{value / 2**20:,.1f} MiB"
    return f"{value:,.0f} {unit}"


@dataclass
class Figure:
    case: str
    ours: str
    peer: str
    result: str
    target: str = ""
    met: bool | None = None

    def row(self) -> str:
        verdict = {None: "", True: "met", False: "**missed**"}[self.met]
        return f"| {self.case} | {self.ours} | {self.peer} | {self.result} | {self.target} | {verdict} |"


@dataclass
class Report:
    """A unit is "s", "B", or the name of what is counted. Without a target, a figure is only reported."""

    figures: list[Figure] = field(default_factory=list)

    def add(self, figure: Figure) -> None:
        self.figures.append(figure)
        print(figure.row(), flush=True)

    def within(self, case: str, ours: float, peer: tuple[str, float], most: float | None, unit: str = "s") -> None:
        """Ours should cost at most `most` times what the named peer does."""
        ratio, beside = ours / peer[1], f"{peer[0]}: {shown(peer[1], unit)}"
        target, met = ("", None) if most is None else (f"at most {most:g}x", ratio <= most)
        self.add(Figure(case, shown(ours, unit), beside, f"{ratio:#.3g}x".replace(".x", "x"), target, met))

    def faster(self, case: str, ours: float, peer: tuple[str, float], least: float | None) -> None:
        """Ours should be at least `least` times as fast as the named peer."""
        ratio, beside = peer[1] / ours, f"{peer[0]}: {shown(peer[1], 's')}"
        target, met = ("", None) if least is None else (f"at least {least:g}x", ratio >= least)
        self.add(Figure(case, shown(ours, "s"), beside, f"{ratio:.1f}x as fast", target, met))

    def bounded(self, case: str, value: float, most: float, unit: str) -> None:
        self.add(Figure(case, shown(value, unit), "", "", f"at most {shown(most, unit)}", value <= most))
