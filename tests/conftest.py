"""Fixtures shared by all test packages."""

import pytest

pytest.register_assert_rewrite("tests.support")


@pytest.fixture(scope="session")
def kafka():
    """A KafkaClient of a cluster that all tests share: use unique names, and a KafkaCluster to stop a broker."""
    from tests.support.kafka_cluster import open_shared_kafka

    with open_shared_kafka(heap="1g") as cluster:
        yield cluster


@pytest.fixture(scope="session")
def secured_cluster():
    from tests.support.secured_cluster import SecuredCluster

    with SecuredCluster() as cluster:
        yield cluster


@pytest.fixture(scope="session")
def compiled_kernels():
    """Fill the kernel cache, so that workers that start at the same time do not each compile the kernels."""
    from streamrcf.detect.precompile import compile_kernels

    compile_kernels()


@pytest.fixture(scope="module")
def browser():
    """Real Chromium. It is not session-scoped, since Playwright's event loop keeps other tests from asyncio.run."""
    from playwright.sync_api import expect, sync_playwright

    from tests.support.programs import find_program

    expect.set_options(timeout=60_000)
    with (
        sync_playwright() as playwright,
        playwright.chromium.launch(executable_path=find_program("chromium")) as browser,
    ):
        yield browser


@pytest.fixture
def page(browser):
    """A page with a touch screen, in a time zone other than UTC. An uncaught script error fails the test."""
    viewport = {"width": 1280, "height": 900}
    with browser.new_page(viewport=viewport, has_touch=True, timezone_id="Asia/Kolkata") as page:
        script_errors = []
        page.on("pageerror", lambda error: script_errors.append(error))
        yield page
    assert not script_errors
