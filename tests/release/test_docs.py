"""Blocks marked `<!-- run -->` run, page by page and in order, beside what `shardkit demo demo` makes."""

import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from tests.support.xla import EIGHT_DEVICES

ROOT = Path(__file__).parents[2]
PAGES = {str(path.relative_to(ROOT)): path for path in sorted([ROOT / "README.md", *(ROOT / "docs").rglob("*.md")])}
INSTALLED = Path(sys.executable).parent
BLOCK = re.compile(r"<!-- run -->\n+```(python|sh)\n(.*?)^```", re.DOTALL | re.MULTILINE)


def run(command, folder, programs):
    path = os.pathsep.join([str(programs), str(INSTALLED), os.environ["PATH"]])
    environment = os.environ | {"PATH": path, "XLA_FLAGS": EIGHT_DEVICES}
    done = subprocess.run(command, cwd=folder, env=environment, capture_output=True, text=True, timeout=900)
    assert done.returncode == 0, f"{command[-1]}\n{done.stdout}\n{done.stderr}"


@pytest.fixture(scope="module")
def demo(tmp_path_factory, warm):
    folder = tmp_path_factory.mktemp("docs")
    run(["shardkit", "demo", "demo"], folder, warm)
    return folder / "demo"


@pytest.mark.parametrize("page", [name for name, path in PAGES.items() if "<!-- run -->" in path.read_text()])
def test_the_examples_run(page, demo, shared, warm, tmp_path):
    programs = INSTALLED if page == "README.md" else warm  # a user's first steps get fresh interpreters
    text = PAGES[page].read_text()
    blocks = BLOCK.findall(text)
    assert len(blocks) == text.count("<!-- run -->")
    shutil.copytree(demo, tmp_path / "demo")
    (tmp_path / "corpus").symlink_to(shared / "corpus")
    for language, code in blocks:
        named = re.match(r"# (\w+\.py)\n", code)  # a block that starts with a file's name is that file
        if named:
            (tmp_path / named[1]).write_text(code)
        interpreter = ["python"] if language == "python" else ["bash", "-euo", "pipefail"]
        run([*interpreter, "-c", code], tmp_path, programs)


def anchors(path):
    headings = re.findall(r"^#+ (.*)", path.read_text(), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def test_every_link_leads_somewhere_and_the_readme_lists_every_page():
    broken, from_readme = [], set()
    for name, path in (PAGES | {"CHANGELOG.md": ROOT / "CHANGELOG.md"}).items():
        prose = re.sub(r"```.*?```|`[^`\n]*`", "", path.read_text(), flags=re.DOTALL)
        for file, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", prose):
            target = (path.parent / file).resolve() if file else path
            if not target.exists() or (anchor and anchor not in anchors(target)):
                broken.append(f"{name}: {file}#{anchor}")
            if name == "README.md":
                from_readme.add(target)
    assert broken == []
    assert set(PAGES.values()) - from_readme == {ROOT / "README.md"}


def test_the_source_names_only_pages_that_exist():
    files = [path for folder in ("shardkit", "builders", "readers", "tools") for path in (ROOT / folder).rglob("*.py")]
    named = {page for path in files for page in re.findall(r"docs/[\w/-]+\.md", path.read_text())}
    assert named and named - PAGES.keys() == set()


def test_the_manual_stays_short():
    written = [path for name, path in PAGES.items() if name != "docs/reference.md"]  # which is generated
    assert sum(len(path.read_text().split()) for path in written) <= 35_000
