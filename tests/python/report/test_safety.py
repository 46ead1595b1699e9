"""Outside text stays text, the page reaches nothing, and writing it loses nothing."""

import socket
import stat

import pytest
from playwright.sync_api import expect

SHOWN = "</script><img src=x onerror=alert(1)><!--<script>\\u{202e}\\u{1b}\\u{a}\"'&amp;"


def test_markup_and_unseen_characters_are_shown_as_text(folder, show):
    hostile = folder("hostile")
    # A file's name cannot have a slash, but its path can.
    (hostile.path / "file<").mkdir()
    name = "file</script><img src=x><!--<script>\u202e"
    (hostile.path / "database.bundle").rename(hostile.path / name)
    page = show(hostile.report("planner.bundle", "researcher.bundle", name, status=1))
    evidence = page.locator("#evidence")

    expect(page.locator(".bundle h3").last).to_have_text("file</script><img src=x><!--<script>\\u{202e}")
    page.locator(".call").nth(2).click()
    expect(evidence).to_contain_text("reason" + SHOWN)
    page.locator(".call").nth(1).click()
    for field in "capability", "record", "agent":
        expect(evidence).to_contain_text(field + SHOWN)
    expect(page.locator(".call .capability").nth(1)).to_have_text("capability" + SHOWN)
    page.fill("#search", "record" + SHOWN)
    expect(page.locator("#hops .capability")).to_have_text(["capability" + SHOWN])

    for summary in page.locator("summary").all():
        summary.click()
    expect(evidence.locator("pre")).to_have_count(4)
    expect(evidence.locator("pre").first).to_contain_text("record</script><img src=x onerror=alert(1)><!--<script>")
    expect(page.locator("img")).to_have_count(0)
    assert not {"\u202e", "\x1b"} & set(page.locator("main").inner_html())


def test_a_payment_is_shown_as_text_and_leads_to_its_call(folder, show):
    page = show(folder("hostile").report(status=1))
    expect(page.locator(".payment")).to_contain_text("accepted 19.99 USD")
    expect(page.locator(".payment")).to_contain_text("peer" + SHOWN)
    page.locator(".payment button").click()
    expect(page.locator("#hops .capability")).to_have_text(["research"])


def test_a_name_that_the_policy_does_not_list_is_marked(folder, show):
    page = show(folder("hostile").report(status=1))
    parties = page.locator(".party", has_text="agent</script>")
    assert parties.count() >= 4
    expect(parties.filter(has_not_text="unverified")).to_have_count(0)
    expect(page.locator(".party", has_text="planner").filter(has_text="unverified")).to_have_count(0)


def test_even_a_script_in_the_page_can_make_no_request(folder, show, complaints):
    page = show(folder("demo").report())
    with socket.create_server(("127.0.0.1", 0)) as server:
        url = f"http://127.0.0.1:{server.getsockname()[1]}/"
        page.evaluate("url => fetch(url, {signal: AbortSignal.timeout(5000)}).catch(() => {})", url)
        server.setblocking(False)
        with pytest.raises(BlockingIOError):
            server.accept()
    assert any("Content Security Policy" in complaint for complaint in complaints)
    complaints.clear()


def test_a_script_that_was_added_to_the_file_does_not_run(folder, show, complaints):
    report = folder("demo").report()
    report.write_text(report.read_text() + "<script>document.title = 'added'</script>")
    assert show(report).title() == "Verified: ca2ad audit"
    assert len(complaints) == 1
    complaints.clear()


def test_only_an_earlier_report_is_replaced(folder):
    demo = folder("demo")
    report = demo.report()
    report.chmod(0o600)
    with report.open() as earlier:
        demo.report("planner.bundle", status=1)
        assert "<title>Verified" in earlier.read()
    assert "<title>Not verified" in report.read_text()
    assert stat.S_IMODE(report.stat().st_mode) == 0o600

    (demo.path / "link.html").symlink_to(report)
    (demo.path / "mine.html").write_text("<!doctype html>\n<p>Mine")
    before = {path: path.is_file() and path.read_bytes() for path in demo.path.iterdir()}
    for name, status, cause in [
        ("mine.html", 1, "not an earlier report"),
        ("planner.bundle", 1, "not an earlier report"),
        ("link.html", 1, "not an earlier report"),
        ("planner", 1, "not an earlier report"),
        ("absent/report.html", 1, "cannot create"),
        ("-", 2, "takes a file"),
    ]:
        done = demo.audit(name)
        assert (done.returncode, done.stdout, cause in done.stderr) == (status, "", True), done
    assert {path: path.is_file() and path.read_bytes() for path in demo.path.iterdir()} == before
