"""What the page says, and how it is used."""

import re

from playwright.sync_api import expect


def test_the_demo_shows_its_verdict_and_its_graph(folder, show):
    page = show(folder("demo").report())
    expect(page.locator("h1")).to_have_text("Verified")
    expect(page.locator("#status")).to_be_hidden()
    expect(page.locator(".panel.claimed")).to_contain_text(
        re.compile("Every time.*software assurance.*UNRECORDED_REFUSAL")
    )
    expect(page.locator(".panel.proved")).to_contain_text("under 3 signed checkpoints")

    boxes = page.locator("#graph .box")
    expect(boxes.locator("b")).to_have_text(["◆ Root", "planner", "researcher", "database", "database", "database"])
    expect(boxes.nth(2).locator("span.chip")).to_have_text(["db.read", "web.search"])
    expect(boxes.nth(2).locator(".dropped")).to_have_text(["db.write", "research"])
    expect(boxes.nth(2)).to_contain_text("credential revoked")
    expect(page.locator(".call .result")).to_have_text(
        ["✓ admitted", "✓ admitted", "✕ refused", "✕ refused, as claimed"]
    )
    expect(page.locator(".edge.dashed")).to_have_count(1)

    # Authority runs downwards, and time to the right.
    places = [box.bounding_box() for box in boxes.all()]
    assert places[0]["y"] < places[1]["y"] < places[2]["y"] < places[3]["y"]
    assert all(places[at]["x"] + places[at]["width"] < places[at + 1]["x"] for at in (3, 4))


def test_a_click_or_a_key_shows_a_hops_evidence(folder, show):
    report = folder("demo").report()
    page = show(report)
    evidence = page.locator("#evidence")
    page.locator(".call", has_text="db.write").click()
    expect(evidence).to_contain_text(
        re.compile("SCOPE_NOT_PERMITTED.*with a receipt.*database.bundle, entry 3 refusal")
    )
    evidence.get_by_text("Holder proof").click()
    expect(evidence.locator("pre")).to_contain_text('"requested_capability": "db.write"')
    expect(show(report, fragment="#" + page.url.split("#")[1]).locator("#evidence")).to_contain_text("SCOPE_NOT")

    page.locator(".call", has_text="db.write").focus()
    page.keyboard.press("Tab")
    page.keyboard.press("Enter")
    expect(evidence).to_contain_text("Not signed by the callee")

    page.locator(".slice").nth(1).focus()
    page.keyboard.press("ArrowRight")
    page.keyboard.press("Enter")
    expect(evidence).to_contain_text("SCOPE_NOT_PERMITTED")
    page.go_back()
    expect(evidence).to_contain_text("CREDENTIAL_REVOKED")


def test_search_finds_by_each_field(folder, show):
    page = show(folder("demo").report())
    record_id, call_id = (
        page.locator(f"#evidence dt:text-is('{name}') + dd").inner_text() for name in ("Record id", "Call id")
    )
    for text, found in [
        ("DB.read", ["db.read", "db.read"]),
        (record_id, ["research"]),
        ("database", ["db.read", "db.write", "db.read"]),
        (call_id, ["research"]),
        ("scope_not_permitted", ["db.write"]),
        ("db.read refused", ["db.read"]),
        ("nowhere", []),
        ("UNRECORDED_REFUSAL", ["db.read"]),
    ]:
        page.fill("#search", text)
        expect(page.locator("#hops .capability")).to_have_text(found)
    page.click("#clear")
    page.select_option("#filter", "refused")
    expect(page.locator("#matches")).to_have_text("2 of 4 hops")


def test_a_failed_audit_names_only_the_accused_and_leads_to_the_hop(folder, show):
    page = show(folder("dishonest").report(status=1))
    expect(page.locator("h1")).to_have_text("Not verified")
    expect(page.locator(".panel.contradicted .tag")).to_have_text(["ENTRY_EDITED"])
    expect(page.locator(".accused")).to_have_text(["Signed by database."])
    expect(page.locator(".call.is-contradicted")).to_contain_text("write")

    page.locator("#tasks .row").nth(1).click()
    expect(page.locator(".call.is-contradicted")).to_have_count(0)
    page.get_by_text("Show the hop").click()
    expect(page.locator("#evidence")).to_contain_text("ENTRY_EDITED")
    expect(page.locator(".call.is-contradicted")).to_be_focused()


def test_a_partial_bundle_never_reads_as_complete(folder, show):
    demo = folder("demo")
    done = demo.run("export", "--state-dir", "database/state", "--until", "2001-01-01T00:00:00Z", "--out", "part")
    assert done.returncode == 0, done.stderr
    policy = demo.path / "audit-policy.toml"
    allowed = 'allowed_gaps = ["PARTIAL_BUNDLE", "MISSING_CONTEXT"]'
    policy.write_text(policy.read_text().replace("allowed_gaps = []", allowed))

    page = show(demo.report("planner.bundle", "researcher.bundle", "part"))
    expect(page.locator("h1")).to_have_text("Verified, with gaps")
    expect(page.locator("#verdict")).to_contain_text("1 bundle is partial")
    expect(page.locator(".panel.missing")).to_contain_text("PARTIAL_BUNDLE")
    expect(page.locator(".bundle").nth(2)).to_contain_text(re.compile(r"partial \d of 5 entries"))
    expect(page.locator(".accused")).to_have_count(0)


def test_unreadable_bundles_still_make_a_page(folder, show):
    demo = folder("demo")
    (demo.path / "junk").write_text("junk\n")
    page = show(demo.report("junk", status=1))
    expect(page.locator("h1")).to_have_text("Not verified")
    expect(page.locator(".panel.contradicted")).to_contain_text("BUNDLE_DAMAGED")
    expect(page.locator(".accused")).to_have_count(0)
    expect(page.locator(".bundle")).to_contain_text("unreadable")
    expect(page.locator("#status")).to_have_text("The bundles show no hops.")


def test_a_copy_that_is_cut_short_says_so(folder, show):
    report = folder("demo").report()
    report.write_bytes(report.read_bytes()[:-100])
    expect(show(report).locator("#status")).to_contain_text("cut short")


def test_a_narrow_window_scrolls_only_downwards(folder, show):
    for report in folder("demo").report(), folder("hostile").report(status=1):
        page = show(report, width=360)
        page.locator(".call").last.click()
        expect(page.locator("#evidence h3")).to_be_in_viewport()
        assert page.evaluate("document.documentElement.scrollWidth") == 360
