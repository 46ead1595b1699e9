"""Real bundles, the real ca2actl, and a browser in which any request or console message fails the test."""

import os
import shutil
import subprocess
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path

import pytest
from playwright.sync_api import Browser, Page, expect, sync_playwright

PATIENCE_MS = 120_000
FLAGS = ["--disable-gpu", "--disable-quic", "--disable-background-networking", "--disable-component-update"]

expect.set_options(timeout=PATIENCE_MS / 4)


@dataclass
class Folder:
    """Bundles and their policy."""

    path: Path

    def run(self, *arguments: str | Path) -> subprocess.CompletedProcess[str]:
        command = ["ca2actl", *arguments]
        return subprocess.run(command, cwd=self.path, capture_output=True, text=True, check=False)

    def audit(self, html: str | Path, *arguments: str | Path) -> subprocess.CompletedProcess[str]:
        """Of every bundle, unless `arguments` name some."""
        bundles = arguments or sorted(path.name for path in self.path.glob("*.bundle"))
        return self.run("audit", "--policy", "audit-policy.toml", "--html", html, *bundles)

    def report(self, *arguments: str | Path, status: int = 0) -> Path:
        done = self.audit("report.html", *arguments)
        assert (done.returncode, done.stderr) == (status, ""), done.stdout
        return self.path / "report.html"


@pytest.fixture(scope="session")
def written(tmp_path_factory: pytest.TempPathFactory) -> Path:
    path = tmp_path_factory.mktemp("written")
    subprocess.run(["ca2actl", "demo", "--dir", path / "demo"], stdout=subprocess.DEVNULL, check=True)
    subprocess.run(["report-bundles", path, os.environ.get("REPORT_ENTRIES", "6000")], check=True)
    return path


@pytest.fixture
def folder(written: Path, tmp_path: Path) -> Callable[[str], Folder]:
    """A copy of "demo", "hostile" or "dishonest"."""
    return lambda name: Folder(
        shutil.copytree(written / name, tmp_path / name, ignore=shutil.ignore_patterns("*.sock"))
    )


@pytest.fixture(scope="session")
def large_report(written: Path) -> Path:
    return Folder(written / "large").report()


@pytest.fixture(scope="session")
def browser() -> Iterator[Browser]:
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=shutil.which("chromium"), args=FLAGS)


@pytest.fixture
def complaints() -> Iterator[list[str]]:
    found: list[str] = []
    yield found
    assert found == []


@pytest.fixture
def show(browser: Browser, complaints: list[str]) -> Iterator[Callable[..., Page]]:
    def load(report: Path, width: int = 1280, fragment: str = "") -> Page:
        page = browser.new_page(viewport={"width": width, "height": 900})
        page.set_default_timeout(PATIENCE_MS)
        page.on("request", lambda request: request.url == report.as_uri() or complaints.append(request.url))
        page.on("console", lambda message: complaints.append(message.text))
        page.on("pageerror", lambda error: complaints.append(str(error)))
        page.on("dialog", lambda dialog: (complaints.append(f"a dialog: {dialog.message}"), dialog.dismiss()))
        page.goto(report.as_uri() + fragment)
        page.wait_for_selector("body.loaded", state="attached")
        return page

    yield load
    for context in browser.contexts:
        context.close()
