"""Servers that are all running, and take turns under load."""

import random
import sys
from collections import defaultdict
from collections.abc import Mapping
from contextlib import ExitStack
from dataclasses import dataclass, field
from pathlib import Path
from typing import Protocol

from benchmarks.serving.contenders import Contender
from benchmarks.serving.load import Timing
from benchmarks.serving.process import Server


class Case(Protocol):
    def check(self, server: Server) -> int: ...

    def time(self, server: Server) -> Timing: ...


@dataclass
class Entry:
    """One running server, frozen between its turns."""

    name: str
    server: Server
    cases: Mapping[str, Case]
    runs: dict[str, list[Timing]] = field(default_factory=lambda: defaultdict(list))

    def take_turn(self, name: str) -> None:
        self.server.thaw()
        self.runs[name].append(self.cases[name].time(self.server))
        self.cases[name].check(self.server)  # which also lets the requests that wrk left behind finish
        self.server.freeze()
        print(self.name, name, self.runs[name][-1], file=sys.stderr)


@dataclass
class Servers:
    stack: ExitStack
    environments: Path

    def start(self, contender: Contender, model: Path, setting: str, cases: Mapping[str, Case]) -> Entry:
        server = self.stack.enter_context(contender.serving(model, setting, self.environments))
        for case in cases.values():
            case.check(server)
        server.freeze()
        self.stack.callback(server.thaw)
        return Entry(f"{contender.name} ({setting})", server, cases)


def take_turns(turns: list[tuple[Entry, str]], rounds: int) -> None:
    """Short turns in a shuffled order, so that a machine whose speed drifts treats every server alike."""
    shuffler = random.Random(0)
    for _ in range(rounds):
        for entry, name in shuffler.sample(turns, len(turns)):
            entry.take_turn(name)
