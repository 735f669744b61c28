"""Runs, for each mutant, the tests that reach its function, until one fails or the mutant's time is up."""

import os
import re
import signal
import subprocess
import tempfile
import time
from collections import Counter, defaultdict
from dataclasses import dataclass, field
from pathlib import Path

from weave import Mutant

MOST_MEMORY_KIB = 4 << 20


@dataclass(frozen=True)
class Test:
    program: Path
    folder: Path
    name: str
    seed: str = ""

    def __str__(self) -> str:
        return f"{self.name} {self.seed}".strip()

    def passes(self, variables: dict[str, str], seconds: float) -> bool:
        """A test that outlasts its time has failed."""
        limited = ["sh", "-c", f'ulimit -d {MOST_MEMORY_KIB}; exec "$@"', "sh"]
        with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as scratch:
            # The servers of a test may run as another user.
            os.chmod(scratch, 0o755)
            seed = {"FLOWX_SIMULATION_SEEDS": self.seed} if self.seed else {}
            process = subprocess.Popen(
                [*limited, str(self.program), "--exact", self.name],
                cwd=self.folder,
                env=os.environ | variables | seed | {"TMPDIR": scratch},
                stdout=subprocess.DEVNULL,
                stderr=subprocess.DEVNULL,
                start_new_session=True,
            )
            try:
                return process.wait(seconds) == 0
            except subprocess.TimeoutExpired:
                # This ends its servers too, and lets PostgreSQL free its shared memory.
                os.killpg(process.pid, signal.SIGTERM)
                process.wait()
                return False


@dataclass(frozen=True)
class Measured:
    """A test as it runs with no mutant."""

    test: Test
    seconds: float
    functions: frozenset[int]


def measure(test: Test) -> Measured:
    with tempfile.NamedTemporaryFile("r") as reached:
        began = time.monotonic()
        if not test.passes({"FLOWX_MUTANT_REACHED": reached.name}, 300):
            print(f"{test} fails with no mutant, and is left out.", flush=True)
            return Measured(test, 0, frozenset())
        return Measured(test, time.monotonic() - began, frozenset(map(int, reached)))


@dataclass
class Hunter:
    tests: list[Measured]
    seconds: float
    """How long the tests of one mutant may take together."""
    catches: dict[int | str, Counter[Test]] = field(default_factory=lambda: defaultdict(Counter))
    """By function, and by file."""

    def hunt(self, mutant: Mutant, favoured: str) -> Test | None:
        """Returns the test that catches it."""

        left = self.seconds
        for each in self.candidates(mutant, favoured):
            if left <= 0:
                return None
            left -= each.seconds
            if not each.test.passes({"FLOWX_MUTANT": str(mutant.number)}, 5 + 5 * each.seconds):
                self.catches[mutant.function][each.test] += 1
                self.catches[mutant.file][each.test] += 1
                return each.test
        return None

    def candidates(self, mutant: Mutant, favoured: str) -> list[Measured]:
        """Quick tests come first, as do favoured ones and those that have caught mutants nearby. Modules take turns."""

        def cost(each: Measured) -> float:
            near = 10 * self.catches[mutant.function][each.test] + self.catches[mutant.file][each.test]
            return (each.seconds + 0.1) / (1 + near)

        turns: Counter[str] = Counter()

        def cost_in_turn(each: Measured) -> float:
            module = each.test.name.rsplit("::", 1)[0]
            turns[module] += 1
            return cost(each) * (0.5 if re.search(favoured, each.test.name) else 1 + turns[module])

        reaching = sorted((each for each in self.tests if mutant.function in each.functions), key=cost)
        return sorted(reaching, key=cost_in_turn)
