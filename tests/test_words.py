import pytest

from colony.words import printable


@pytest.mark.parametrize("text", ["a\tb", "5\xa0€\u3000日本", "می\u200cشود", "👩\u200d💻 \U0001fae9"])
def test_ordinary_text_is_printed_as_it_is(text):
    assert printable(text) == text


def test_what_drives_a_terminal_or_hides_from_a_reader_is_escaped():
    assert printable("\x1b[2J\n\r\x9b\u202e\u2028\u200b\U000e0041\ud800") == (
        r"\x1b[2J\n\r\x9b\u202e\u2028\u200b\U000e0041\ud800"
    )
