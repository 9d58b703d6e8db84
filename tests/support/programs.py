"""External programs that tests run. Each comes from PATH, or else is installed into the user cache on first use.

On Debian they come from the distribution's packages, and elsewhere from the releases of their own projects.
"""

import asyncio
import functools
import hashlib
import importlib.metadata
import io
import platform
import shutil
import subprocess
import sys
import tarfile
import urllib.request

from tests.support.debian_packages import install_debian_packages, is_debian
from tests.support.user_cache import install_once

RELEASE_URL_TEMPLATE = "https://github.com/prometheus/{project}/releases/download/v{version}"
_RELEASE_VERSIONS = {"prometheus": "3.5.0", "alertmanager": "0.28.1"}
_GO_ARCHITECTURES = {"x86_64": "amd64", "aarch64": "arm64"}
_DOWNLOAD_TIMEOUT_S = 120
_COPY_JARS_GOAL = "org.apache.maven.plugins:maven-dependency-plugin:3.8.1:copy-dependencies"
# The programs of each project, with their paths in Debian's packages.
_EXECUTABLES_BY_PROJECT = {
    "prometheus": {"prometheus": "usr/bin/prometheus", "promtool": "usr/bin/promtool"},
    "alertmanager": {"alertmanager": "usr/bin/prometheus-alertmanager", "amtool": "usr/bin/amtool"},
    "chromium": {"chromium": "usr/lib/chromium/chromium-headless-shell"},
}
_DEBIAN_PACKAGES = {
    "prometheus": ["prometheus"],
    "alertmanager": ["prometheus-alertmanager"],
    "chromium": ["chromium-headless-shell", "chromium-common", "fonts-dejavu-core"],
}
_ALTERNATIVE_NAMES = {"alertmanager": ["prometheus-alertmanager"], "chromium": ["google-chrome"]}


@functools.cache
def find_program(name):
    """Return the path of "prometheus", "promtool", "alertmanager", "amtool", "chromium", "mvn" or "helm"."""
    for candidate in (name, *_ALTERNATIVE_NAMES.get(name, ())):
        if path := shutil.which(candidate):
            return path
    if name == "mvn":
        return str(install_once("maven", _install_maven) / "bin/mvn")
    if name == "helm":
        return str(install_once("helm", _install_helm) / "bin/helm")
    (project,) = (project for project, executables in _EXECUTABLES_BY_PROJECT.items() if name in executables)
    if is_debian():
        install = functools.partial(
            install_debian_packages, _DEBIAN_PACKAGES[project], _EXECUTABLES_BY_PROJECT[project]
        )
        return str(install_once(f"debian-{project}", install) / name)
    if name == "chromium":
        return _install_playwright_chromium()
    install = functools.partial(install_prometheus_release, project)
    return str(install_once(f"{project}-{_RELEASE_VERSIONS[project]}", install) / name)


def find_maven_jars(name, version, pom_path):
    """Return a directory with the dependencies of `pom_path`, whose property `library.version` is set to `version`."""

    def download_jars(directory):
        options = ["--batch-mode", "--quiet", f"-Dlibrary.version={version}", f"-DoutputDirectory={directory}"]
        subprocess.run([find_program("mvn"), "--file", pom_path, *options, _COPY_JARS_GOAL], check=True)

    return install_once(f"{name}-jars-{version}", download_jars)


def install_prometheus_release(project, directory, url_template=RELEASE_URL_TEMPLATE):
    """Download the release of `project` for this platform, verify its SHA-256, and put its programs in `directory`."""
    version = _RELEASE_VERSIONS[project]
    release_url = url_template.format(project=project, version=version)
    architecture = _GO_ARCHITECTURES.get(platform.machine(), platform.machine())
    release_name = f"{project}-{version}.{platform.system().lower()}-{architecture}"
    archive_bytes = _download_file(f"{release_url}/{release_name}.tar.gz")
    checksum_line = f"{hashlib.sha256(archive_bytes).hexdigest()}  {release_name}.tar.gz"
    if checksum_line not in _download_file(f"{release_url}/sha256sums.txt").decode().splitlines():
        raise RuntimeError(f"the SHA-256 of {release_name}.tar.gz is not the one in {release_url}/sha256sums.txt")
    with tarfile.open(fileobj=io.BytesIO(archive_bytes)) as archive:
        for name in _EXECUTABLES_BY_PROJECT[project]:
            (directory / name).write_bytes(archive.extractfile(f"{release_name}/{name}").read())
            (directory / name).chmod(0o755)


def _download_file(url):
    with urllib.request.urlopen(url, timeout=_DOWNLOAD_TIMEOUT_S) as response:
        return response.read()


def _install_playwright_chromium():
    """Install the Chromium build of the installed Playwright version into Playwright's cache, and return its path."""
    from playwright.sync_api import sync_playwright

    command = [sys.executable, "-m", "playwright", "install", "chromium"]
    playwright_version = importlib.metadata.version("playwright")
    install_once(f"playwright-{playwright_version}", lambda _: subprocess.run(command, check=True))
    with sync_playwright() as playwright:
        return playwright.chromium.executable_path


def _install_maven(directory):
    """Install conda-forge's Maven without its JDK. It is jars and a shell script, so one build serves every system."""
    _install_conda_package("maven 3.9.*", "linux-64", directory)


def _install_helm(directory):
    import rattler

    _install_conda_package("kubernetes-helm", str(rattler.Subdir.current()), directory)


def _install_conda_package(specification, platform_name, directory):
    """Install the newest conda-forge build that matches `specification`, without its dependencies."""
    import rattler

    async def install():
        (records,) = await rattler.Gateway().query(["conda-forge"], [platform_name], [specification], recursive=False)
        await rattler.install([max(records, key=lambda record: record.version)], directory, show_progress=False)

    asyncio.run(install())
