"""Large audits. `REPORT_ENTRIES` says how many entries are really audited."""

import json
import re
from pathlib import Path

from playwright.sync_api import Page, expect

MAX_HOPS = 100_000
SUMMARY = re.compile(r'(?<=id="summary">).*?(?=</script>)')
END = '<div id="end"'


def summary_of(report: Path) -> dict:
    return json.loads(SUMMARY.search(report.read_text())[0])


def assert_stays_small(page: Page) -> None:
    assert page.locator("main *").count() < 3000


def test_wide_and_deep_tasks_are_folded_and_can_be_walked(large_report, show):
    page = show(large_report)
    expect(page.locator("#matches")).to_have_text(f"{summary_of(large_report)['hops']:,} hops")
    expect(page.locator("#status")).to_be_hidden()
    folds = page.locator("#graph .fold .lead")

    def assert_accounts_for_every_hop() -> None:
        folded = sum(int(text.split()[0].replace(",", "")) for text in folds.all_inner_texts())
        size = int(re.search(r"([\d,]+) hops", page.locator("#task .quiet").inner_text())[1].replace(",", ""))
        assert size >= 500
        assert folded + page.locator(".call").count() == size
        assert_stays_small(page)

    for task, onward, back in (0, "after", "before"), (1, "below", "above"):
        page.locator("#tasks .row").nth(task).click()
        expect(folds).to_have_text([re.compile(onward)])
        assert_accounts_for_every_hop()
        folds.click()
        expect(folds).to_have_text([re.compile(back), re.compile(onward)])
        assert_accounts_for_every_hop()


def test_a_page_at_its_limit_says_so_and_stays_usable(large_report, show, tmp_path):
    """Chunks stand alone, so repeating them gives the page of an audit that a debug build would take minutes over."""
    text, summary = large_report.read_text(), summary_of(large_report)
    start, end = text.index('<script type="text/plain"'), text.rindex(END)
    copies = -(-MAX_HOPS // summary["hops"])
    shown = copies * summary["hops"]
    head = SUMMARY.sub(lambda _: json.dumps(summary | {"hops": 2 * shown}), text[:start])
    report = tmp_path / "limit.html"
    report.write_text(head + text[start:end] * copies + text[end:])

    page = show(report)
    expect(page.locator("#status")).to_contain_text(f"It has {shown:,} of {2 * shown:,} hops")
    page.locator("#hops").get_by_text("Last").click()
    page.locator("#hops .row").last.click()
    expect(page.locator("#evidence")).to_contain_text("Parent")
    page.fill("#search", page.locator("#evidence dt:text-is('Record id') + dd").inner_text())
    expect(page.locator("#matches")).to_have_text(f"{copies} of {shown:,} hops on this page")

    page.fill("#search", "scope_not_permitted")
    expect(page.locator("#matches")).to_contain_text(f"{copies * summary['refusals']:,} of")
    page.locator(".slice").first.click()
    expect(page.locator("#matches")).to_contain_text("in the chosen span")
    assert_stays_small(page)
