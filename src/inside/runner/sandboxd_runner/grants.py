"""Puts to use what a job has been granted besides its image: packages, the installer, and certificates to trust."""

import os
import sys
from _frozen_importlib_external import FileFinder, _get_supported_file_loaders  # type: ignore[attr-defined]

TYPE_CHECKING = False
if TYPE_CHECKING:
    from importlib.machinery import ModuleSpec
    from types import ModuleType

PACKAGES = "/.sandboxd/packages"
USER_BASE = "/home/sandbox/.local"
SITE, USER_SITE = (
    f"{base}/lib/python{sys.version_info[0]}.{sys.version_info[1]}/site-packages" for base in (PACKAGES, USER_BASE)
)
INSTALLS = "/.sandboxd/installs"
AUTHORITIES = "/var/tmp/.sandboxd-ca.pem"  # as src/supervisor/host/gate.h has it
IMAGE_AUTHORITIES = ("/etc/ssl/certs/ca-certificates.crt", "/etc/pki/tls/certs/ca-bundle.crt")


def trust(certificates: bytes) -> None:
    for path in filter(os.path.exists, IMAGE_AUTHORITIES):
        with open(path, "rb") as file:
            certificates = file.read() + b"\n" + certificates
    with open(AUTHORITIES, "wb") as file:
        file.write(certificates)


def offer_installer() -> None:
    """Each new interpreter then finds our pip.py ahead of pip itself."""
    os.environ["PYTHONPATH"] = ":".join(filter(None, (INSTALLS, os.environ.get("PYTHONPATH"))))


def announce_packages() -> list[str]:
    """To every new interpreter, behind what the user installs. Gives the names at their top."""
    os.environ["PYTHONUSERBASE"] = USER_BASE
    os.environ["PATH"] = f"{PACKAGES}/bin:{os.environ.get('PATH', '')}"
    try:
        os.makedirs(USER_SITE, exist_ok=True)
        os.symlink("/.sandboxd/packages.pth", f"{USER_SITE}/sandboxd.pth")
    except OSError:
        pass  # an earlier interpreter of the session has made it, or the job has filled its disk
    return os.listdir(SITE)


def use_packages(names: list[str]) -> None:
    """In this interpreter, as `site` would have at its start."""
    site = sys.modules["site"]
    vars(site).update(USER_BASE=USER_BASE, USER_SITE=USER_SITE)
    put_ahead_of_image(SITE)
    put_ahead_of_image(USER_SITE)
    for name in sorted(names):
        if name.endswith(".pth"):
            site.addpackage(SITE, name, None)


class UserSiteFinder(FileFinder):
    """Also follows each new .pth file, such as that of an editable install, as a new interpreter would."""

    def __init__(self, folder: str) -> None:
        super().__init__(folder, *_get_supported_file_loaders())
        self.followed = self.list_pth_files()

    def list_pth_files(self) -> set[str]:
        try:
            return {name for name in os.listdir(self.path) if name.endswith(".pth")}
        except OSError:
            return set()

    def find_spec(self, name: str, target: "ModuleType | None" = None) -> "ModuleSpec | None":
        new = self.list_pth_files() - self.followed
        self.followed |= new  # first, since they may import
        for file in sorted(new):
            sys.modules["site"].addpackage(self.path, file, None)
        return super().find_spec(name, target)


def watch_user_site() -> None:
    """For a session, where pip may make that folder later. An import would note once that it is missing."""
    site = sys.modules["site"]
    if site.ENABLE_USER_SITE:
        folder = site.getusersitepackages()
        put_ahead_of_image(folder)
        sys.path_importer_cache[folder] = UserSiteFinder(folder)


def put_ahead_of_image(folder: str) -> None:
    if folder not in sys.path:
        holds_packages = [each.endswith("-packages") for each in sys.path]
        sys.path.insert([*holds_packages, True].index(True), folder)
