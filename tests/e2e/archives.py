"""Makes the archives that sbx image import takes."""

import io
import json
import shutil
import subprocess
import tarfile
from pathlib import Path
from typing import Any

from harness import IMAGES, sbx

BUILD_S = 600


def image(folder: Path, *arguments: str | Path, **options: Any) -> Any:
    return sbx("image", *arguments, "--image-dir", folder, timeout=BUILD_S, **options)


def tar_of(*entries: tuple[Any, ...], mode: int = 0o6777, owner: int = 0, **fields: Any) -> bytes:
    """Each is a name, then its bytes, or a type and a link's target. `fields` are those of a TarInfo."""
    packed = io.BytesIO()
    with tarfile.open(fileobj=packed, mode="w") as archive:
        for name, content, *target in entries:
            entry = tarfile.TarInfo(name)
            entry.mode, entry.uid = mode, owner
            for field, value in fields.items():
                setattr(entry, field, value)
            if target:
                entry.type, entry.linkname = content, str(target[0])
            else:
                entry.size = len(content)
            archive.addfile(entry, None if target else io.BytesIO(content))
    return packed.getvalue()


def docker_archive(*layers: bytes, config: dict[str, Any] | None = None) -> bytes:
    manifest = [{"Config": "config.json", "Layers": [f"{n}.tar" for n in range(len(layers))]}]
    named = [(f"{n}.tar", layer) for n, layer in enumerate(layers)]
    documents = {"manifest.json": manifest, "config.json": config or {}}
    return tar_of(*((name, json.dumps(value).encode()) for name, value in documents.items()), *named)


def imported(images: Path, name: str, archive: bytes, *options: str) -> str:
    """Gives what the import said."""
    done = image(images, "import", "-", "--name", name, *options, input=archive, text=False)
    assert done.returncode == 0, done.stderr
    return str(done.stderr.decode())


def manifest_of(images: Path, name: str) -> Any:
    return json.loads(image(images, "inspect", name).stdout)


def stored_layers(images: Path) -> set[str]:
    return {path.name for path in images.glob(".layers/*") if path.is_dir()}


def pack_small_root(folder: Path) -> Path:
    """A CPython with little more than it needs to start, and with no bytecode."""
    root = folder / "root"
    source = IMAGES / "python/root"
    (library,) = source.glob("usr/lib/python3.*")
    (sqlite,) = library.glob("lib-dynload/_sqlite3.*")
    programs = ["/usr/bin/python3", f"/{sqlite.relative_to(source)}"]
    needed = subprocess.check_output(["chroot", source, "ldd", *programs], text=True).split()
    for path in {programs[0], *(word for word in needed if word[0] == "/" and word[-1] != ":"), "/etc/os-release"}:
        (root / path[1:]).parent.mkdir(parents=True, exist_ok=True)
        (root / path[1:]).write_bytes(subprocess.check_output(["chroot", source, "cat", path]))
        (root / path[1:]).chmod(0o755)
    unwanted = shutil.ignore_patterns("__pycache__", "config-*", "test", "pydoc*", "unittest", "xml", "asyncio", "cp*")
    shutil.copytree(library, root / "usr/lib" / library.name, ignore=unwanted, symlinks=True)
    subprocess.run(["tar", "-cf", folder / "root.tar", "-C", root, "."], check=True)
    return folder / "root.tar"
