"""/.sandboxd/copy, in the default cell and so not as root. test_build.py has the owners."""

import base64
import io
import tarfile

COPY = "/.sandboxd/copy"


def archive_of(*names):
    packed = io.BytesIO()
    with tarfile.open(fileobj=packed, mode="w") as archive:
        for name in names:
            entry = tarfile.TarInfo(name)
            entry.size = 1000
            archive.addfile(entry, io.BytesIO(b"x" * entry.size))
    return packed.getvalue()


def unpack(session, archive, *arguments):
    content = {"base64": base64.b64encode(archive).decode()}
    return session.call("session.exec", argv=[COPY, "unpack", *arguments], stdin=content)


def test_a_folder_comes_through_with_all_that_it_has(session):
    result = session.shell(f"""
        set -e
        mkdir -p a/empty a/closed && cd a
        echo 1 >closed/file && ln closed/file hard && ln -s ../nowhere link && mkfifo fifo
        echo 2 >"$(printf 'caf\\351 %0200d' 0)"
        chmod 751 hard && chmod 500 closed && touch -h -d 2001-02-03 . * && cd ..
        {COPY} pack a | {COPY} unpack b/c
        for top in a b/c; do (cd $top && find . -mindepth 1 -printf '%p %y %m %n %T@ %l\\n' | sort | cksum); done
        cat b/c/closed/file b/c/caf*
    """)
    before, after, *contents = result["stdout"].splitlines()
    assert (before, contents) == (after, ["1", "2"]), result


def test_names_of_another_programs_archive_stay_as_they_are(session):
    names = ["d/caf\u00e9", "d/cafe\u0301", "d/" + "n" * 200]
    assert unpack(session, archive_of(*names), ".")["status"] == "ok"
    assert set(session.shell("ls -d d/*")["stdout"].splitlines()) == set(names)


def test_bad_input_fails_with_one_line(session):
    session.shell("mkdir -p taken/a")
    for archive, arguments, message in [
        (archive_of("../a"), ["b"], '".."'),
        (archive_of("a")[:1000], ["b"], "Truncated"),
        (b"no archive", ["b"], "read the archive"),
        (archive_of("a"), ["taken"], "Is a directory"),
        (archive_of("a", "b"), ["--or-file", "c"], "several sources"),
        (archive_of("a"), ["--chown", "nemo", "b"], 'no user "nemo"'),
        (archive_of("a"), ["--chmod", "9", "b"], "octal"),
        (archive_of("a"), [], "usage"),
    ]:
        result = unpack(session, archive, *arguments)
        assert (result["exit_code"], result["stderr"].count("\n")) == (1, 1), result
        assert message in result["stderr"]
    result = session.shell(f"{COPY} pack taken missing")
    assert (result["exit_code"], result["stdout"]) == (1, "")
