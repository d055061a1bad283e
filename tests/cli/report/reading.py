"""Opening a report in the browser, and reading it."""

from reframe_cli.report import write_report


def visit(page, report, tab=""):
    if page.url != "about:blank":  # or only the hash would change, in the page that is open
        page.goto("about:blank")
    page.goto(f"{report.as_uri()}#{tab}")


def show(page, *folders, tab="", **options):
    visit(page, write_report(folders, **options), tab)


def texts(page, selector):
    return [" ".join(text.split()) for text in page.locator(selector).all_inner_texts()]


def go_to(page, tab):
    page.click(f".top >> text={tab}")
    page.wait_for_selector(f".top [aria-current]:text('{tab}')")


def listed(page):
    return texts(page, ".questions .id")


def open_id(page):
    return page.inner_text(".questions [aria-current=true] .id")
