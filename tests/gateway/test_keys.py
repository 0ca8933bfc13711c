"""Lists and files of API keys."""

import pytest

from f5serve.core.errors import InputError
from f5serve.gateway.keys import Keys, owner_named


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_key_file_reads_as_people_save_it(tmp_path, encoding):
    (tmp_path / "keys").write_bytes("# staff, all\r\n\r\n ann : one \r\nbob:two".encode(encoding))
    keys = Keys.gather("cy:three", tmp_path / "keys")
    found = [(caller := keys.caller(secret)) and caller.owner for secret in ("one", "two", "three", "", "all")]
    assert found == [*map(owner_named, ["ann", "bob", "cy"]), None, None]


@pytest.mark.parametrize("text", [" , ", "# none", "ann:", ":secret", "two words", "ann:secret,bob:secret"])
def test_keys_that_cannot_be_meant_are_refused_and_not_quoted(text):
    with pytest.raises(InputError, match="API key") as caught:
        Keys(text)
    assert "words" not in str(caught.value)


@pytest.mark.parametrize(
    ("text", "line"),
    [
        ("name,key\nann,S3CRET", 1),
        ("# staff\n\nann,S3CRET", 3),
        ("bob:two\nann:one,S3CRET", 2),
        ('"name","key"\n"ann","S3CRET"', 1),
        ("ann;S3CRET\nbob;two", 1),
        ("sep=;\nname;key\nann;S3CRET", 1),
        ("name\tkey\nann\tS3CRET", 1),
        ("name:key\nann:S3CRET", 1),
        ("API_KEY\nS3CRET", 1),
        ("[keys]\nann:S3CRET", 1),
        ("---\nann: S3CRET", 1),
        ('{\n"ann": "S3CRET"\n}', 1),
        ('{"ann": "S3CRET"}', 1),
        ('bob:two\n"ann:S3CRET"', 2),
        ("- name: ann\n  key: S3CRET", 1),
        ("name: ann\nkey: S3CRET", 1),
        ("bob:two\n[staging]\nann:S3CRET", 2),
        ('["S3CRET"]', 1),
        ("customer:key\nann:S3CRET", 1),
        ("Password\nS3CRET", 1),
        ("ann:S3CRET\n-----\nbob:two", 2),
        ("ann:S3CRET,2026-01-01T10:30", 1),
        ("bob:two\n// ann:S3CRET", 2),
        ("bob:two\n;ann:S3CRET", 2),
        ("export F5SERVE_API_KEYS=operator:S3CRET", 1),
        ("OPENAI_API_KEY=S3CRET", 1),
        ("S3CRET # for: ann", 1),
        ("bob:two\nann S3CRET", 2),
    ],
)
def test_a_table_or_config_is_refused_by_its_line(tmp_path, text, line):
    (tmp_path / "keys").write_text(text)
    with pytest.raises(InputError, match=f"line {line} of") as caught:
        Keys.gather("one,two:2,three", tmp_path / "keys")
    assert "S3CRET" not in str(caught.value)


def test_comma_lists_work_in_the_variable_and_in_a_file_if_they_are_named(tmp_path):
    (tmp_path / "keys").write_text("ann:secret\nann:three, bob:four,\nfive,,\n,,\n//s;i#x=\n")
    keys = Keys.gather("one, two", tmp_path / "keys")
    names = [keys.caller(secret).name for secret in ("one", "two", "three", "four", "five", "//s;i#x=")]
    assert names == keys.names() == ["unnamed:1", "unnamed:2", "ann", "bob", "unnamed:3", "unnamed:4"]
