"""A link opens the rollout that it was made for, or says why it cannot."""

# ruff: noqa: F811
from tests.browser import browser, page  # noqa: F401
from tests.cli.report.reading import listed, open_id, show
from tests.cli.report.runs import IMAGES, WRONG, log, play


def rollouts(sample, *answers):
    return [play(sample, rf"\boxed{{{answer}}}") for answer in answers]


def test_a_link_outlasts_more_steps_and_runs_but_not_other_rollouts(page, tmp_path):
    log(tmp_path / "b", 5, [*rollouts(IMAGES[0], "x", "y"), *rollouts(IMAGES[1], "p", "q")])
    show(page, tmp_path, tab=f"episodes?id={IMAGES[1].id}")
    page.click("[aria-label^='Rollout 2']")
    link = page.url.partition("#")[2]

    log(tmp_path / "a", 5, rollouts(IMAGES[1], "r", "s"))
    log(tmp_path / "b", 1, rollouts(IMAGES[1], "t", "u"))
    show(page, tmp_path, tab=link)
    assert page.text_content(".said") == r"\boxed{q}"

    log(tmp_path / "b", 5, rollouts(IMAGES[1], "v", "w"))  # the step was taken again
    show(page, tmp_path, tab=link)
    assert "have changed since the link was made" in page.inner_text(".detail")


def test_a_link_to_what_is_not_there_opens_nothing_else(page, tmp_path):
    log(tmp_path, 1, [play(IMAGES[0], WRONG)])
    show(page, tmp_path)
    address = page.url.partition("#")[0]
    messages = {
        "episodes?id=nobody": "does not hold question",
        "episodes?run=other": "no episodes of the run",
        f"episodes?id={IMAGES[0].id}&rollout=9": "no rollout 9",
        "episodes/0/0": "older report",
    }
    for link, message in messages.items():
        page.goto(f"{address}#{link}")
        page.wait_for_selector(f".lost:has-text('{message}')")
        assert page.locator(".steps").count() == 0
    page.click(".questions button")
    assert [open_id(page)] == listed(page) and page.is_visible(".steps")
