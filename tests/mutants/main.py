"""Measures how many of cargo-mutants' faults in the core of the engine the tests catch."""

import argparse
import json
import os
import re
import subprocess
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

from hunt import Hunter, Test, measure
from weave import Mutant, list_mutants, weave_all

ROOT = Path(__file__).resolve().parents[2]
WORK = ROOT / "target" / "mutants"
COPY = WORK / "source"
CAUGHT = WORK / "caught.txt"


@dataclass(frozen=True)
class Part:
    name: str
    globs: list[str]
    tests: str
    """A pattern for the names of the tests that are tried first."""

    def has(self, mutant: Mutant) -> bool:
        return any(Path(mutant.file).match(glob) for glob in self.globs)


WINDOWING = "flowx-engine/src/windowing"
PIPELINE = "flowx-hosting/src/pipeline"
PARTS = [
    Part(
        "The windower", [f"{WINDOWING}/{name}.rs" for name in ("windower", "grid", "panes", "sessions")], "window|join"
    ),
    Part("Lanes", [f"{WINDOWING}/lane/*.rs"], "window|inputs|clocks|revisions|a_result"),
    Part(
        "The checkpoint",
        [f"{WINDOWING}/checkpoint.rs", f"{WINDOWING}/snapshot.rs", f"{PIPELINE}/checkpoint.rs"],
        "checkpoint|folds|loss|rewinds|a_result",
    ),
    Part(
        "Chains",
        ["flowx-engine/src/chain/*.rs", f"{PIPELINE}/read/upstream.rs", f"{PIPELINE}/drive/follow.rs"],
        "chain",
    ),
    Part(
        "Revisions",
        [f"{WINDOWING}/{name}.rs" for name in ("correction", "revising", "closed_ids")] + [f"{PIPELINE}/revise/*.rs"],
        "revision",
    ),
    Part("Epochs", [f"{PIPELINE}/send/shipper.rs"], "sinks|cuts"),
]

# These only hash, warm a cache, estimate memory or serve a test, so no result could show a fault in them.
HARMLESS = re.compile(r"\b(widen|hash|warm|outgrows_cache|slot_bytes|measure|bookkeeping)\b")

# Each seed of the simulation counts as a test, so that a mutant meets only those that reach it.
SEEDS = {
    "no_fault_changes_a_result": range(0, 384, 5),
    "no_fault_changes_a_result_of_a_chain": range(16),
    "under_any_fault_a_last_revision_has_all_the_records_that_came_in_time": range(12),
}
# These take long to start a server, or test a connector that has no mutants.
LEFT_OUT = ("kafka::", "cluster::", "sentinel::", "connections::", "postgres_", "replicas::", "clickhouse", "::page::")


def copy_source() -> None:
    """Leaves unchanged files alone, so that Cargo builds only what has changed."""
    names = subprocess.check_output(["git", "ls-files", "--cached", "--others", "--exclude-standard"], cwd=ROOT)
    for name in names.decode().splitlines():
        original, copy = ROOT / name, COPY / name
        if original.is_file() and (not copy.exists() or copy.read_bytes() != original.read_bytes()):
            copy.parent.mkdir(parents=True, exist_ok=True)
            copy.write_bytes(original.read_bytes())
            copy.chmod(original.stat().st_mode)


def build_tests() -> list[Test]:
    packages = [f"--package=flowx-{name}" for name in ("engine", "simulation", "tests")]
    command = ["cargo", "test", "--no-run", "--message-format=json", *packages, "--lib", "--test=suite", "--test=seeds"]
    tests: list[Test] = []
    for line in subprocess.check_output(command, cwd=COPY).splitlines():
        built = json.loads(line)
        if not built.get("executable"):
            continue
        program, folder = Path(built["executable"]), Path(built["manifest_path"]).parent
        if built["target"]["name"] == "seeds":
            tests += [Test(program, folder, name, str(seed)) for name, seeds in SEEDS.items() for seed in seeds]
        elif built["target"]["name"] in ("suite", "flowx_engine"):
            listed = subprocess.check_output([program, "--list", "--format=terse"], text=True).splitlines()
            names = [line.removesuffix(": test") for line in listed]
            tests += [Test(program, folder, name) for name in names if not any(part in name for part in LEFT_OUT)]
    return tests


def report(mutants: list[Mutant], caught: set[str]) -> None:
    for mutant in mutants:
        if mutant.name not in caught:
            print("missed", mutant.name)
    print("\n| Part | Mutants | Caught |\n|---|---|---|")
    for part in PARTS:
        own = list(filter(part.has, mutants))
        print(f"| {part.name} | {len(own)} | {sum(mutant.name in caught for mutant in own)} |")


def main() -> None:
    parser = argparse.ArgumentParser(prog="scripts/mutants", description=__doc__)
    parser.add_argument("--seconds", type=float, default=20, help="how long the tests of one mutant may take")
    parser.add_argument("--iterate", action="store_true", help="pass over the mutants that earlier runs have caught")
    options = parser.parse_args()

    copy_source()
    listed = list_mutants(ROOT, [glob for part in PARTS for glob in part.globs])
    mutants = weave_all(ROOT, COPY, [mutant for mutant in listed if not HARMLESS.search(mutant.name)])
    tests = build_tests()
    caught = set(CAUGHT.read_text().splitlines()) if options.iterate else set()
    # Many tests spend their time waiting for a server or a lease.
    with ThreadPoolExecutor(2 * (os.cpu_count() or 1)) as pool, CAUGHT.open("a" if options.iterate else "w") as log:
        hunter = Hunter(list(pool.map(measure, tests)), options.seconds)
        left = [mutant for mutant in mutants if mutant.name not in caught]
        favoured = [next(part.tests for part in PARTS if part.has(mutant)) for mutant in left]
        for mutant, test in zip(left, pool.map(hunter.hunt, left, favoured), strict=True):
            print(f"{mutant.name}: {test or 'MISSED'}", flush=True)
            if test:
                caught.add(mutant.name)
                print(mutant.name, file=log, flush=True)
    report(mutants, caught)


if __name__ == "__main__":
    main()
