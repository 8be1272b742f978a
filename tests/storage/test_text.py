import pytest

from ki67dask.storage.text import decode_text


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
@pytest.mark.parametrize("text", ["µm", "Müller", '{"name": "Tumör"}', "Ødegård – “é” 5 €\r\n"])
def test_short_names_keep_their_letters(text, encoding):
    assert decode_text(text.encode(encoding)) == text
