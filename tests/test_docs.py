import re
from pathlib import Path

import pytest

from reframe_algos import Recipe
from reframe_algos.algorithms.registry import ALGORITHMS, dotted_keys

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


def test_links_lead_somewhere():
    for path, text in PAGES.items():
        for target, _, heading in (
            link.partition("#") for link in re.findall(r"\]\((?!https:)([^)]+)\)", text)
        ):
            page = (path.parent / target).resolve() if target else path
            assert page.exists(), (path, target)
            if heading:
                assert re.search(
                    rf"^#+ {heading.replace('-', '.')}$", PAGES[page], re.IGNORECASE | re.MULTILINE
                )


def test_every_recipe_key_is_documented():
    keys = [key for model in (Recipe, *ALGORITHMS.values()) for key in dotted_keys(model)]
    text = "".join(PAGES.values())
    assert [key for key in keys if not re.search(rf"[`.]{key.rpartition('.')[2]}[`.]", text)] == []
