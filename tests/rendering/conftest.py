import shutil

import pytest
from rendering.browsing import new_viewer, open_page, wait_for


@pytest.fixture(scope="module")
def browser():
    chromium = shutil.which("chromium")
    if chromium is None:
        pytest.skip("needs Chromium")
    with pytest.importorskip("playwright.sync_api").sync_playwright() as playwright:
        flags = ["--use-angle=swiftshader", "--enable-unsafe-swiftshader"]
        browser = playwright.chromium.launch(executable_path=chromium, args=flags)
        yield browser
        browser.close()


@pytest.fixture
def serve():
    viewers = []

    def serve(robot, **options):
        viewers.append(new_viewer(robot, **options))
        return viewers[-1]

    yield serve
    for viewer in viewers:
        viewer.stop()


@pytest.fixture
def visit(browser):
    pages = []

    def visit(viewer, **size):
        pages.append(open_page(browser, viewer.url, **size))
        wait_for(viewer.server.get_clients)
        return pages[-1]

    yield visit
    for page in pages:
        page.close()
