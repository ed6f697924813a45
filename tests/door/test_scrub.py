import json
from urllib.parse import quote, quote_plus

import pytest

from colony.door.cell_types import scrub_secrets

SECRET = 'päss "word"/12\n34'


@pytest.mark.parametrize("written", [str, repr, json.dumps, quote, quote_plus, lambda x: quote(x, safe="")])
def test_a_variables_value_is_redacted_however_it_was_written(written):
    scrubbed = scrub_secrets(written(SECRET), {"login": "${KEY}"}, {"KEY": SECRET})
    assert scrubbed.strip("'\"") == "${KEY}"
