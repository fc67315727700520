"""The manual's code and the examples run as written. `make test-docs` selects these tests."""

import re
import subprocess
import sys
from pathlib import Path

import pytest

pytestmark = pytest.mark.docs

ROOT = Path(__file__).parents[1]
BLOCK = re.compile(r"^```python\n(.*?)^```", re.DOTALL | re.MULTILINE)
NAMED_FILE = re.compile(r"^```toml\n# (\S+)\n(.*?)^```", re.DOTALL | re.MULTILINE)
ARGUMENTS = {  # for examples that take minutes by default
    "learn_reach.py": ["--steps", "16384"],
    "learn_grasp.py": ["--generations", "2", "--members", "8"],
}


def code_of(page):
    """The page's Python blocks, each on the lines that it has in the page."""
    text, code = page.read_text(encoding="utf-8"), ""
    for block in BLOCK.finditer(text):
        code += "\n" * (text.count("\n", 0, block.start(1)) - code.count("\n")) + block[1]
    return code


def run(script, folder):
    command = [sys.executable, script, *ARGUMENTS.get(script.name, ())]
    result = subprocess.run(command, cwd=folder, capture_output=True, text=True, timeout=900)
    assert result.returncode == 0, result.stderr


PAGES = [page for page in [ROOT / "README.md", *sorted(ROOT.glob("docs/**/*.md"))] if code_of(page)]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_page_runs(page, tmp_path):
    for name, text in NAMED_FILE.findall(page.read_text(encoding="utf-8")):
        (tmp_path / name).write_text(text, encoding="utf-8")
    script = tmp_path / f"{page.stem}_page.py"
    script.write_text(code_of(page), encoding="utf-8")
    run(script, tmp_path)


@pytest.mark.parametrize("example", sorted(ROOT.glob("examples/*.py")), ids=lambda path: path.name)
def test_example_runs(example, tmp_path):
    run(example, tmp_path)
