"""Runs the manual's Python from its pages, and the application that `flowx new` writes."""

import re
import shlex
from pathlib import Path

import pytest

from support import CHECKOUT, python

BLOCK = re.compile(r"^```(\w+)\n(.*?)^```", re.MULTILINE | re.DOTALL)
TYPED = ("-m", "mypy", "--strict", "--ignore-missing-imports", "--cache-dir")


def blocks(page):
    return BLOCK.findall((CHECKOUT / page).read_text())


@pytest.fixture(scope="session")
def mypy(tmp_path_factory):
    return (*TYPED, tmp_path_factory.mktemp("mypy"))


def run(command):
    program, *arguments = shlex.split(command, comments=True)
    return python(*arguments) if program == "python" else python("-m", program, *arguments)


def assert_shows(printed, shown):
    for line in shown.splitlines():
        assert line in printed


def test_the_tutorial_does_what_it_shows(mypy):
    """A block of Python is the file that its first line names. A `text` block is what the commands before it print."""
    printed, shown = "", 0
    for language, text in blocks("docs/python-tutorial.md"):
        if language == "python":
            Path(text.splitlines()[0].removeprefix("# ")).write_text(text)
        elif language == "sh":
            printed = "".join(map(run, text.splitlines()))
        elif language == "text":
            assert_shows(printed, text)
            shown += 1
    assert shown >= 4
    python(*mypy, ".")


@pytest.mark.parametrize(
    "page", ["README.md", "docs/python.md", "docs/python-hosting.md", "docs/python-connectors.md", "docs/triggers.md"]
)
def test_the_examples_of_a_page_run_as_one_typed_program(page, mypy):
    examples = [text for language, text in blocks(page) if language == "python"]
    assert examples
    Path("page.py").write_text("\n".join(examples))
    python("page.py")
    python(*mypy, "page.py")


def test_a_new_application_runs_and_passes_its_test(monkeypatch, mypy):
    run(f"flowx new clicks --python --path {shlex.quote(str(CHECKOUT))}")
    monkeypatch.chdir("clicks")
    assert "flowx-python" in Path("requirements.txt").read_text()
    assert run("python main.py").count("clicks: ") == 3
    assert "late" in run("flowx rejected")
    assert "1 passed" in run("pytest")
    python(*mypy, ".")
