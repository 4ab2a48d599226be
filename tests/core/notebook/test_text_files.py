"""Text files as people save them."""

import unicodedata

import pytest
from support.projects import allow

TEXT = "city;share\nMálaga;½ €\nZürich;7 °C\n"


@pytest.mark.parametrize("ending", ["\n", "\r\n", "\r"], ids=["LF", "CRLF", "CR"])
@pytest.mark.parametrize(
    ("codec", "mark", "name"),
    [
        ("utf-8", "", None),
        ("utf-8", "\ufeff", None),
        ("cp1252", "", "Windows-1252"),
        ("utf-16-le", "\ufeff", "UTF-16"),
        ("utf-16-be", "\ufeff", "UTF-16"),
    ],
)
def test_a_file_is_read_found_and_edited_as_it_was_saved(
    shared_site, shared_agent, codec, mark, name, ending
):
    def saved(text):
        return (mark + text.replace("\n", ending)).encode(codec)

    path = shared_site.write("cities.csv", saved(TEXT))
    read = shared_agent.ok("read_file", path="cities.csv")
    assert read.text.startswith(TEXT.strip())
    found = shared_agent.ok("search_files", pattern="^Málaga.*€$", path="cities.csv")
    assert found.text.startswith("cities.csv:2: Málaga;½ €")
    old, new = "½ €\nZürich", "¼ €\nCádiz;1\nZürich"
    assert shared_agent.ok("search_files", pattern="^Málaga.*€$", glob="cit*").text == found.text
    edited = shared_agent.ok("edit_file", path="cities.csv", old=old, new=new)
    assert path.read_bytes() == saved(TEXT.replace(old, new))
    for reply in (read, found, edited):
        assert [one for one in ("Windows-1252", "UTF-") if one in reply] == (
            [name.removesuffix("16")] if name else []
        )


@pytest.mark.parametrize("codec", ["utf-8", "cp1252", "utf-16"])
def test_the_first_accent_may_lie_anywhere_in_a_large_file(shared_site, shared_agent, codec):
    # In UTF-8, the é straddles the end of the second chunk.
    text = "1,2\n" * (2**19 - 2) + "ü,123\né\n" + "3,4\n" * 10 + "Málaga\n"
    shared_site.write("large.csv", text.encode(codec))
    found = shared_agent.ok("search_files", pattern="Málaga|^é$", path="large.csv")
    assert found.text.splitlines()[:2] == [
        f"large.csv:{2**19}: é",
        f"large.csv:{2**19 + 11}: Málaga",
    ]
    assert shared_agent.ok("search_files", pattern="Málaga|^é$", glob="large*").text == found.text


def test_a_long_line_counts_as_several_in_a_search_as_in_a_page(shared_site, shared_agent):
    lengths = [999, 1000, 1001, 0, 2000, 2**20 + 5]
    shared_site.write("long.txt", "".join("x" * n + "\n" for n in lengths) + "needle")
    found = shared_agent.ok("search_files", pattern="needle", glob="long.txt")
    assert found.text == "long.txt:1057: needle"
    assert shared_agent.ok("read_file", path="long.txt", offset=1056).text == "needle"


def test_any_other_encoding_can_be_named_and_none_is_mixed_in(shared_site, shared_agent):
    agent, named = shared_agent, {"path": "names.txt", "encoding": "shift_jis"}
    path = shared_site.write("names.txt", "名前、住所\n".encode("shift_jis"))
    assert "Name its `encoding`" in agent.ok("read_file", path="names.txt")
    agent.refused("invalid_input", "edit_file", path="names.txt", old="\n", new="!\n")
    assert "名前、住所" in agent.ok("read_file", **named)
    assert "names.txt:1:" in agent.ok("search_files", pattern="住所", **named)
    assert "has no '🙂'" in agent.refused(
        "invalid_input", "edit_file", old="名前", new="🙂", **named
    )
    agent.ok("edit_file", old="名前", new="年齢", **named)
    assert path.read_bytes() == "年齢、住所\n".encode("shift_jis")
    for wrong in ("rot13", "klingon", "a\0"):
        agent.refused("invalid_input", "read_file", path="names.txt", encoding=wrong)


def test_a_search_honours_ignore_files_and_says_what_it_skipped(site, agent):
    site.write(".gitignore", "node_modules/\n*.log\n/build\n")
    site.write("src/.ignore", "!keep.log\n")
    for path in ("node_modules/a/x.js", "build/x", "src/build/x", "src/run.log", "src/keep.log"):
        site.write(path, "needle\n")
    site.write("model.bin", b"needle\0")
    assert agent.ok("search_files", pattern="needle").text.splitlines() == [
        "src/build/x:1: needle",
        "src/keep.log:1: needle",
        "[Skipped as not text: model.bin]",
        "[Skipped as ignored, unless given as `path`: build/, node_modules/, src/run.log]",
    ]
    assert "run.log:1" not in agent.ok("search_files", pattern="needle", path="src")
    for path in ("node_modules", "node_modules/a", "src/run.log"):
        assert ":1: needle" in agent.ok("search_files", pattern="needle", path=path)


def test_a_name_that_only_looks_the_same_is_named(site, agent):
    real = unicodedata.normalize("NFD", "café/shot 9.41\u202fAM.txt")
    site.write(real, "found")
    refusal = agent.refused("not_found", "read_file", path="café/shot 9.41 AM.txt")
    assert r'"cafe\u0301/shot 9.41\u202fAM.txt"' in refusal
    assert "found" in agent.ok("read_file", path=real)


@pytest.mark.parametrize("codec", ["utf-16", "cp1252"])
def test_a_secret_file_is_masked_however_it_was_saved(site, agent, codec):
    site.write(".env", "PASSWORD=schlüssel-4711-geheim\r\n".encode(codec))
    assert agent.call("read_file", path=".env").status != "ok"
    allow(site, ".env")
    shown = agent.ok("read_file", path=".env")
    assert "PASSWORD=" in shown
    assert "4711" not in shown
    site.write("notes.txt", "say schlüssel-4711-geheim\n".encode(codec))
    assert agent.ok("search_files", pattern="4711").text == "No line matches."
    assert "notes.txt:1: say [" in agent.ok("search_files", pattern=r"say \[")
