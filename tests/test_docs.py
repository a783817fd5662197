"""Each page's examples run in order, in an empty directory, and its links resolve."""

import os
import re
import subprocess
import sys
import tomllib
from pathlib import Path

import pytest

import betahat as bh
import betahat.sklearn

ROOT = Path(__file__).parents[1]
FENCE = re.compile(r"^```(\w*)\n(.*?)^```$", re.MULTILINE | re.DOTALL)


def extract_examples(page):
    """Return the language, first line and code of each block. The README's shell blocks install and test."""
    text = page.read_text(encoding="utf-8")
    languages = ("python",) if page.name == "README.md" else ("python", "sh")
    blocks = [(match[1], text.count("\n", 0, match.start(2)), match[2]) for match in FENCE.finditer(text)]
    return [block for block in blocks if block[0] in languages]


PAGES = [page for page in (ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))) if extract_examples(page)]


@pytest.mark.filterwarnings("default::betahat.BetahatWarning")
@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_examples_run(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PATH", str(Path(sys.executable).parent), prepend=os.pathsep)
    # Showing a figure would open a browser.
    monkeypatch.setattr("plotly.io.show", lambda figure, *_, **__: figure.to_json())
    namespace = {"__name__": "__main__"}
    for language, line, code in extract_examples(page):
        if language == "python":
            # The padding makes tracebacks point at the page's own lines.
            exec(compile("\n" * line + code, page, "exec"), namespace)
        else:
            subprocess.run(["bash", "-euo", "pipefail", "-c", code], stdin=subprocess.DEVNULL, check=True)


def read_prose(page):
    return FENCE.sub("", page.read_text(encoding="utf-8"))


def list_anchors(page):
    headings = re.findall(r"^#+ (.*)", read_prose(page), re.MULTILINE)
    return [re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings]


def test_links_resolve():
    broken_links = []
    for page in (ROOT / "README.md", *ROOT.glob("docs/**/*.md")):
        for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", re.sub(r"`.*?`", "", read_prose(page))):
            target = page.parent / path if path else page
            if not target.exists() or (anchor and anchor not in list_anchors(target)):
                broken_links.append((page.name, path, anchor))
    assert broken_links == []


def test_navigation_lists_every_page():
    navigation = tomllib.loads((ROOT / "zensical.toml").read_text(encoding="utf-8"))["project"]["nav"]
    pages = {page.relative_to(ROOT / "docs").as_posix() for page in ROOT.glob("docs/**/*.md")}
    assert set(re.findall(r"[\w/-]+\.md", str(navigation))) == pages


def test_reference_lists_every_public_name():
    text = "".join(map(read_prose, ROOT.glob("docs/reference/*.md")))
    expected = {*bh.__all__} - {"datasets"}
    expected |= {f"datasets.{name}" for name in bh.datasets.__all__}
    expected |= {f"sklearn.{name}" for name in betahat.sklearn.__all__}
    assert expected <= set(re.findall(r"^::: betahat\.(.*)", text, re.MULTILINE))
