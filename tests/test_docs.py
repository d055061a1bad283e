import re
from pathlib import Path

import pytest

from reframe_algos import Recipe
from reframe_algos.algorithms.registry import ALGORITHMS, dotted_keys
from tools import reference

ROOT = Path(__file__).parents[1]
PAGES = {
    path: path.read_text(encoding="utf-8")
    for path in [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
}
SNIPPETS = [
    pytest.param(code, id=f"{path.stem}-{number}")
    for path, text in PAGES.items()
    for number, code in enumerate(re.findall(r"```python\n(.*?)```", text, re.DOTALL))
]


@pytest.mark.parametrize("code", SNIPPETS)
def test_a_snippet_runs(code):
    exec(code, {"__name__": "snippet"})


def anchors(text):
    """Return the name by which GitHub links to each heading."""
    headings = re.findall(r"^#+ (.*)$", text, re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def test_links_lead_somewhere():
    for path, text in PAGES.items():
        for link in re.findall(r"\]\((?!https:)([^)]+)\)", text):
            target, _, heading = link.partition("#")
            page = (path.parent / target).resolve() if target else path
            assert page.exists(), (path, link)
            if heading:
                assert heading in anchors(PAGES[page]), (path, link)


def test_the_reference_is_what_the_code_says():
    assert PAGES[reference.PAGE] == reference.page(), "Run `make reference`."


def test_the_reference_has_every_key_and_explains_every_entry():
    page = PAGES[reference.PAGE]
    keys = {key.removeprefix("env.") for key in dotted_keys(Recipe)}
    keys |= {key for algorithm in ALGORITHMS.values() for key in dotted_keys(algorithm)}
    keys = {key.removeprefix("algorithm.") for key in keys}
    assert [key for key in keys if f"| `{key}` |" not in page] == []
    assert re.findall(r"^.*\|  \|$", page, re.MULTILINE) == []


def test_the_manual_names_only_keys_and_flags_that_exist():
    manual = "\n".join(text for path, text in PAGES.items() if path != reference.PAGE)
    known = PAGES[reference.PAGE]
    keys = re.findall(r"\b(?:env|algorithm)\.(?!py`)([a-z_]+)[=`]", manual)
    keys += re.findall(r"\b((?:optimizer|eval|lora|sampling)\.\w+)[=`]", manual)
    assert {key for key in keys if f"| `{key}` |" not in known} == set()
    commands = re.findall(r"\breframe [a-z]+ [^`\n]*", manual)
    flags = {flag for command in commands for flag in re.findall(r" (--[\w-]+)", command)}
    assert {flag for flag in flags if f"`{flag}" not in known} == set()
