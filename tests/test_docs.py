import re
from pathlib import Path

import pytest

from reframe_algos import Recipe
from reframe_algos.algorithms.registry import ALGORITHMS, dotted_keys
from reframe_env import Settings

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


def table_rows(page):
    """Return the code spans in each table row of a page: those of its first cell, and the rest."""
    rows = re.findall(r"^\|(.*?)\|(.*)$", PAGES[ROOT / "docs" / page], re.MULTILINE)
    return [[set(re.findall(r"`([\w.-]+)[`=]", cell)) for cell in row] for row in rows]


def has_a_row(key, rows):
    """Return whether a key heads a row, or is named in the row that its section heads."""
    section, _, name = key.partition(".")
    return any(key in head or (section in head and {name, key} & rest) for head, rest in rows)


def test_every_recipe_key_has_its_place_in_a_table():
    rows = table_rows("training.md")
    # Settings and algorithms have tests of their own, and only the trainer writes `version`.
    keys = [key for key in dotted_keys(Recipe) if not key.startswith(("env.", "version"))]
    keys = [key for key in keys if not key.startswith("algorithm.")]
    assert [key for key in keys if not has_a_row(key, rows)] == []


@pytest.mark.parametrize("name", ALGORITHMS)
def test_every_key_of_an_algorithm_is_in_its_row_or_in_that_of_one_it_extends(name):
    algorithm = ALGORITHMS[name]
    family = {other for other, kind in ALGORITHMS.items() if issubclass(algorithm, kind)}
    rows = table_rows("training.md")
    named = {key.partition(".")[0] for head, rest in rows if head & family for key in rest}
    shared = re.search(r"^\| all \|.*", PAGES[ROOT / "docs" / "training.md"], re.MULTILINE)[0]
    assert [
        key for key in algorithm.model_fields if key not in named and f"`{key}`" not in shared
    ] == []


def test_every_setting_heads_a_row_of_a_table():
    rows = [row for page in ROOT.glob("docs/*.md") for row in table_rows(page.name)]
    heads = {key.removeprefix("env.") for head, _ in rows for key in head}
    assert [key for key in Settings.model_fields if key not in heads] == []


def test_a_keys_last_word_elsewhere_does_not_document_it():
    rows = [[{"optimizer"}, {"lr"}], [{"lora"}, {"rank"}]]
    keys = ["optimizer.lr", "lora.lr", "lr"]
    assert [has_a_row(key, rows) for key in keys] == [True, False, False]
