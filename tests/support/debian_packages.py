"""Installation of Debian packages into a private directory, without root privileges."""

import platform
import shlex
import shutil
import subprocess
import tempfile
from pathlib import Path

# Debian's Alertmanager has this directory of templates compiled in. The replacement has the same length, and resolves
# to the private copy through the file descriptor that the launcher script opens.
_SYSTEM_DATA_PATH = b"/usr/share/prometheus/alertmanager"
_RELOCATED_DATA_PATH = b"/dev/fd/9//prometheus/alertmanager"


def is_debian():
    return platform.system() == "Linux" and platform.freedesktop_os_release()["ID"] == "debian"


def install_debian_packages(packages, executables, directory):
    """Extract `packages`, and those of their dependencies that the system lacks, into `directory`.

    `executables` maps a program name to its path in the packages. Each gets a launcher script `directory / name`.
    """
    root = directory / "root"
    with tempfile.TemporaryDirectory() as apt_directory:
        for archive in _download_packages(packages, Path(apt_directory)):
            subprocess.run(["dpkg-deb", "--extract", archive, root], check=True)
    library_path = ":".join(sorted({str(library.parent) for library in root.rglob("lib*.so*")}))
    for name, relative_path in executables.items():
        executable = root / relative_path
        executable.write_bytes(executable.read_bytes().replace(_SYSTEM_DATA_PATH, _RELOCATED_DATA_PATH))
        environment = {"LD_LIBRARY_PATH": library_path, "XDG_DATA_HOME": root / "usr/share"}
        if (root / "etc/fonts/fonts.conf").exists():
            environment["FONTCONFIG_PATH"] = root / "etc/fonts"
        exports = "".join(f"export {key}={shlex.quote(str(value))}\n" for key, value in environment.items())
        command = f'exec {shlex.quote(str(executable))} "$@" 9<{shlex.quote(str(root / "usr/share"))}'
        (directory / name).write_text(f"#!/bin/sh\n{exports}{command}\n")
        shutil.copymode(executable, directory / name)


def _download_packages(packages, apt_directory):
    """Download from the system's configured sources, with APT's state in `apt_directory`; return the .deb files."""
    for subdirectory in ("lists", "archives"):
        (apt_directory / subdirectory / "partial").mkdir(parents=True)
    config_path = apt_directory / "apt.conf"
    config_path.write_text(
        f'Dir::State::Lists "{apt_directory}/lists";\n'
        f'Dir::Cache "{apt_directory}";\n'
        'Debug::NoLocking "true";\n'
        # These hooks maintain system-wide caches, which a private download must not change.
        "#clear APT::Update::Post-Invoke;\n"
        "#clear APT::Update::Post-Invoke-Success;\n"
    )
    apt_get = ["apt-get", "--config-file", config_path, "-qq"]
    subprocess.run([*apt_get, "update"], check=True)
    options = ["--download-only", "--reinstall", "--no-install-recommends"]
    subprocess.run([*apt_get, "install", *options, *packages], check=True)
    return list((apt_directory / "archives").glob("*.deb"))
