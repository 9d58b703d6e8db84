"""The manual's examples run, its settings load, and its links resolve."""

import re
import subprocess
import sys
from pathlib import Path

import pytest

from streamrcf.config.loader import load_settings
from tests import settings_page

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def find_code_blocks(page, language):
    """Return the code blocks of `page`. One that starts with a file name belongs to another program."""
    code_blocks = re.findall(rf"^```{language}\n(.*?)^```", page.read_text(), re.DOTALL | re.MULTILINE)
    return [block for block in code_blocks if not block.startswith("# file:")]


def parametrize_pages(language):
    return pytest.mark.parametrize(
        "page", [page for page in PAGES if find_code_blocks(page, language)], ids=lambda page: page.name
    )


def find_anchors(page):
    headings = re.findall(r"^#+ (.*)", page.read_text(), re.MULTILINE)
    return {re.sub(r"[^\w\- ]", "", heading.lower()).replace(" ", "-") for heading in headings}


@parametrize_pages("python")
def test_python_examples_run(page, tmp_path):
    (tmp_path / "example.py").write_text("\n".join(find_code_blocks(page, "python")))
    runner = "import runpy, sys, os; sys.path[0] = os.getcwd(); os.chdir(sys.argv[1]); runpy.run_path('example.py')"
    result = subprocess.run([sys.executable, "-c", runner, tmp_path], cwd=ROOT, capture_output=True, text=True)
    assert result.returncode == 0, result.stderr


@parametrize_pages("console")
def test_commands_print_the_documented_output(page):
    for block in find_code_blocks(page, "console"):
        command, _, expected_output = block.removeprefix("$ ").partition("\n")
        script = f'streamrcf() {{ "$0" -m streamrcf "$@"; }}; {command}'
        assert subprocess.check_output(["sh", "-c", script, sys.executable], cwd=ROOT, text=True) == expected_output


@parametrize_pages("toml")
def test_settings_examples_load(page, tmp_path):
    for block in find_code_blocks(page, "toml"):
        (tmp_path / "example.toml").write_text(block)
        assert load_settings(tmp_path / "example.toml").model_fields_set


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_resolve(page):
    for link in re.findall(r"\]\((?!https?:)([^)\s]+)\)", page.read_text()):
        path, _, anchor = link.partition("#")
        target = page.parent / path if path else page
        assert target.exists(), link
        assert not anchor or anchor in find_anchors(target), link


def test_settings_page_is_current():
    assert settings_page.PAGE.read_text() == settings_page.render_page(), "run: python -m tests.settings_page"
