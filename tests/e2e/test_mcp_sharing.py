"""How a model hands the user a file."""

import base64
import os
from urllib.parse import unquote

import pytest
from harness import sbx

pytest_plugins = ["mcp_fixtures"]

MIB = 1 << 20
MAKE = "open({!r}, 'wb').write(bytes(range(256)) * {})"


def make(mcp, path, size=256):
    mcp.text_of("run_python", code=MAKE.format(path, size // 256))
    return bytes(range(256)) * (size // 256)


def test_a_file_is_attached_for_the_user_up_to_the_stated_size(mcp):
    content = make(mcp, "a b.xlsx", 3 * MIB)
    text, attached = mcp.use("share_file", path="a b.xlsx")["content"]
    assert text["text"].startswith('Attached "a b.xlsx"')
    assert (attached["type"], attached["annotations"]) == ("resource", {"audience": ["user"]})
    resource = attached["resource"]
    assert (resource["uri"], resource["mimeType"][-5:]) == ("sandboxd:///a%20b.xlsx", "sheet")
    assert base64.b64decode(resource["blob"]) == content
    assert "3 MiB" in mcp.descriptions()["share_file"]
    mcp.text_of("run_command", command="truncate -s 1T huge; mkfifo pipe")
    assert "ask the user to start this server with --share-dir" in mcp.error_of("share_file", path="huge")
    assert "pack it into an archive" in mcp.error_of("share_file", path=".")
    assert "not a regular file" in mcp.error_of("share_file", path="pipe")
    assert "No such file" in mcp.error_of("share_file", path="none")


def test_a_saved_file_replaces_nothing_and_follows_no_link(start_mcp, folder):
    shared = folder / "my files"
    mcp = start_mcp("--share-dir", "my files", cwd=folder)
    content = make(mcp, "a.csv", 5 * MIB)
    (shared / "a.csv").write_text("the user's own")
    (shared / "a-2.csv").symlink_to(folder / "elsewhere")
    mcp.text_of("run_command", command="chmod 755 a.csv")
    text, link = mcp.use("share_file", path="a.csv")["content"]
    saved = shared / "a-3.csv"
    assert text["text"].endswith(str(saved))
    assert (link["type"], unquote(link["uri"]), link["size"]) == ("resource_link", f"file://{saved}", 5 * MIB)
    assert (saved.read_bytes(), saved.stat().st_mode & 0o111) == (content, 0)
    assert ((shared / "a.csv").read_text(), os.listdir(folder)) == ("the user's own", ["my files"])


def test_no_name_from_the_sandbox_is_hidden_or_leads_out_of_the_folder(start_mcp, folder):
    mcp = start_mcp("--share-dir", folder / "shared")
    names = {
        "../tmp/up": "up",
        ".bashrc": "_.bashrc",
        "-rf": "_-rf",
        "表.txt": "表.txt",
        "é" * 120 + ".txt": "é" * 98 + ".txt",
    }
    for path, name in names.items():
        make(mcp, path)
        assert mcp.use("share_file", path=path)["content"][1]["name"] == name
    make(mcp, "a\n\u202e.txt")
    odd = mcp.use("share_file", path="a\n\u202e.txt")["content"][1]["name"]
    assert odd.isprintable()
    mcp.error_of("share_file", path="..")
    assert (os.listdir(folder), set(os.listdir(folder / "shared"))) == (["shared"], {*names.values(), odd})


def test_the_saved_files_share_one_limit_and_a_refused_one_leaves_nothing(start_mcp, folder):
    mcp = start_mcp("--share-dir", folder, "--share-mib", "3")
    assert "together can have 3 MiB" in mcp.descriptions()["share_file"]
    make(mcp, "a", 2 * MIB)
    assert not mcp.use("share_file", path="a")["isError"]
    assert f"there is room for {MIB};" in mcp.error_of("share_file", path="a")
    assert os.listdir(folder) == ["a"]
    assert "--share-dir" in sbx("mcp", "--share-dir", folder / "a").stderr


@pytest.mark.parametrize(("version", "kinds"), [("2025-03-26", ["text"]), ("2025-06-18", ["text", "resource_link"])])
def test_only_a_version_that_has_links_gets_one(start_mcp, folder, version, kinds):
    mcp = start_mcp("--share-dir", folder)
    mcp.call("initialize", None, protocolVersion=version, capabilities={}, clientInfo={"name": "a", "version": "1"})
    make(mcp, "empty", 0)
    result = mcp.call("tools/call", None, name="share_file", arguments={"path": "empty"})
    assert ([block["type"] for block in result["content"]], (folder / "empty").read_bytes()) == (kinds, b"")
