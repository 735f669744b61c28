"""Puts all of cargo-mutants' mutants into one copy of the source, where a variable picks the one that acts.

cargo-mutants would build the workspace for each mutant, which takes a day. Here each function holds a copy of its
body for each of its mutants, so that one build serves them all.
"""

import json
import re
import subprocess
from dataclasses import dataclass
from itertools import groupby
from pathlib import Path
from typing import Any

# It ends before the first brace that follows the parameters, which may have braces of their own.
SIGNATURE = re.compile(r"^[^/\n]*\bfn (?s:.*?)\)(?: ->[^{]*|\s+where[^{]*|\s*)(?={)", re.MULTILINE)
SWITCH = """
/// Gives the mutant that acts in this function, or 0. It also notes that a test has reached the function.
fn mutant_in(function: usize) -> usize {
    use std::io::Write;
    use std::sync::LazyLock;
    use std::sync::atomic::{AtomicBool, Ordering};
    static ACTING: LazyLock<usize> = LazyLock::new(|| std::env::var("FLOWX_MUTANT").map_or(0, |n| n.parse().unwrap()));
    static REACHED: [AtomicBool; 9999] = [const { AtomicBool::new(false) }; 9999];
    if !REACHED[function].swap(true, Ordering::Relaxed) && let Ok(path) = std::env::var("FLOWX_MUTANT_REACHED") {
        let mut log = std::fs::OpenOptions::new().append(true).create(true).open(path).unwrap();
        log.write_all(format!("{function}\\n").as_bytes()).unwrap();
    }
    *ACTING
}
"""


@dataclass(frozen=True)
class Mutant:
    number: int
    name: str
    file: str
    function: int
    """The number of its function's first mutant."""
    body: tuple[int, int]
    """Where its function's body lies in the file, with the braces."""
    span: tuple[int, int]
    replacement: str


def offsets(text: str, span: dict[str, Any]) -> tuple[int, int]:
    lines = text.splitlines(keepends=True)
    start, end = (sum(map(len, lines[: at["line"] - 1])) + at["column"] - 1 for at in (span["start"], span["end"]))
    return start, end


def list_mutants(root: Path, globs: list[str]) -> list[Mutant]:
    command = ["cargo", "mutants", "--list", "--json", "--no-shuffle"]
    command += sorted({f"--package={glob.split('/')[0]}" for glob in globs})
    mutants: list[Mutant] = []
    functions: dict[tuple[str, int], int] = {}
    for found in json.loads(subprocess.check_output(command, cwd=root)):
        file = found["file"]
        # A constant has no function to hold the switch.
        if not found["function"] or not any(Path(file).match(glob) for glob in globs):
            continue
        text = (root / file).read_text()
        start, end = offsets(text, found["function"]["span"])
        head = SIGNATURE.search(text, text.rfind("\n", 0, start) + 1)
        assert head, found["name"]
        number = len(mutants) + 1
        function = functions.setdefault((file, end), number)
        span = offsets(text, found["span"])
        mutants.append(Mutant(number, found["name"], file, function, (head.end(), end), span, found["replacement"]))
    return mutants


def weave(text: str, mutants: list[Mutant]) -> tuple[str, list[tuple[range, list[Mutant]]]]:
    """Returns the woven file, and the mutants to blame for an error in each range of its lines."""
    woven = ""
    blame: list[tuple[range, list[Mutant]]] = []
    copied = 0

    def add(code: str, suspects: list[Mutant]) -> None:
        nonlocal woven
        first = woven.count("\n") + 1
        woven += code + "\n"
        blame.append((range(first, woven.count("\n") + 1), suspects))

    for (start, end), group in groupby(sorted(mutants, key=lambda mutant: mutant.body), lambda mutant: mutant.body):
        own = list(group)
        if start < copied:
            raise SystemExit(f"{own[0].name}: a function inside another cannot be woven")
        woven += text[copied:start]
        numbers = " | ".join(str(mutant.number) for mutant in own)
        acting = f"crate::mutant_in({own[0].function})"
        add(f"{{ match {acting} {{ acting if !matches!(acting, {numbers}) => {text[start:end]}", own)
        for mutant in own:
            before, after = text[start : mutant.span[0]], text[mutant.span[1] : end]
            if ": delete field " in mutant.name:
                after = after.removeprefix(",")
            add(f"{mutant.number} => {before}{mutant.replacement}{after}", [mutant])
        add("_ => unreachable!() } }", own)
        copied = end
    return woven + text[copied:], blame


def errors(copy: Path, packages: list[str]) -> list[dict[str, Any]]:
    command = ["cargo", "check", "--quiet", "--message-format=json", *(f"--package={name}" for name in packages)]
    output = subprocess.run(command, cwd=copy, stdout=subprocess.PIPE, check=False).stdout
    messages = [json.loads(line).get("message") for line in output.splitlines()]
    return [message for message in messages if message and message["level"] == "error" and message["spans"]]


def origin(span: dict[str, Any]) -> tuple[str, int]:
    """The file and the line of an error, outside any macro."""
    return origin(span["expansion"]["span"]) if span["expansion"] else (span["file_name"], span["line_start"])


def weave_all(root: Path, copy: Path, mutants: list[Mutant]) -> list[Mutant]:
    """Weaves them into the copy, and returns those that compile."""
    files = sorted({mutant.file for mutant in mutants})
    packages = sorted({file.split("/")[0] for file in files})
    for package in packages:
        library = f"{package}/src/lib.rs"
        allow = "#![allow(warnings, arithmetic_overflow, unconditional_panic)]\n"
        (copy / library).write_text(allow + (root / library).read_text() + SWITCH)
    while True:
        blame = {}
        for file in files:
            woven, blame[file] = weave((root / file).read_text(), [each for each in mutants if each.file == file])
            if (copy / file).read_text() != woven:
                (copy / file).write_text(woven)
        found = errors(copy, packages)
        if not found:
            return mutants
        guilty: set[Mutant] = set()
        for error in found:
            places = [origin(span) for span in error["spans"]]
            suspects = [own for file, line in places for lines, own in blame.get(file, []) if line in lines]
            for fewest in sorted(suspects, key=len)[:1]:
                guilty.update(fewest)
        if not guilty:
            raise SystemExit(found[0]["rendered"])
        for mutant in guilty:
            print(f"{mutant.name}: does not compile", flush=True)
        mutants = [mutant for mutant in mutants if mutant not in guilty]
