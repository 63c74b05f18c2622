import pytest
import yaml
from hypothesis import given
from hypothesis import strategies as st

from teamdetr.errors import InputError
from teamdetr.yaml_files import MAX_BYTES, format_yaml, parse_yaml, read_yaml


def test_values_mean_what_they_look_like():
    text = "[1e-4, 010, no, On, 1:30, 2024-01-02, true, ~, .5, '7', 1_000]"
    expected = [0.0001, 10, "no", "On", "1:30", "2024-01-02", True, None, 0.5, "7", "1_000"]
    assert parse_yaml(text, "x") == expected


def test_untyped_values_stay_text():
    assert parse_yaml("{0: 007, 1: 1.10, 2: true, test: }", "x", typed=False) == {
        "0": "007",
        "1": "1.10",
        "2": "true",
        "test": None,
    }


def test_modest_aliases_and_merges_work():
    assert parse_yaml("a: &a {x: 1, y: 2}\nb: {<<: *a, y: 3}", "x")["b"] == {"x": 1, "y": 3}


def doubling(entry):
    return "a0: &a0 {k: 1}\n" + "\n".join(
        f"a{n + 1}: &a{n + 1} " + entry.replace("?", f"*a{n}") for n in range(50)
    )


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (doubling("[?, ?]"), "aliases written out"),
        (doubling("{<<: [?, ?]}"), "nested more than|aliases written out"),
        (doubling("[?]"), "nested more than 32"),
        ("[" * 5000, "nested more than 32"),
        ("&a [*a]", "refers to the value that holds it"),
        ("a: 1\nb: 2\na: 3", "line 3.*'a' is given twice"),
        ("a:\n\tb: 1", "line 2.*spaces, not tabs"),
        ("a: !!python/object/apply:os.getcwd []", "could not determine a constructor"),
        ("a: 1\nb:\xa02\nc: 3", "Line 2 has a non-breaking space"),
        ("a: !!int x", "invalid literal"),
        ("a: !!bool x", "cannot be read"),
        ("a: \0", "special characters"),
        (" " * (MAX_BYTES + 1), "the limit is"),
    ],
    ids=range(13),
)
def test_refusals_name_the_file_and_the_cause(tmp_path, text, cause):
    (path := tmp_path / "my.yaml").write_text(text)
    with pytest.raises(InputError, match=rf"my\.yaml.*({cause})"):
        read_yaml(path)


texts = st.text() | st.sampled_from(["1e4", "no", "010", "09", "null", "1.", "-.5", "<<", "a\x85b", "1\n"])
scalars = st.none() | st.booleans() | st.integers() | st.floats(allow_nan=False) | texts


@given(st.dictionaries(texts, scalars | st.lists(scalars)))
def test_written_values_read_back_here_and_elsewhere(value):
    assert parse_yaml(format_yaml(value), "x") == yaml.safe_load(format_yaml(value)) == value
