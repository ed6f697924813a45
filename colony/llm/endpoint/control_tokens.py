"""Escape text so that a server whose vocabulary is unknown does not read it as control tokens.

A zero-width space after the first character turns any known control token into plain text.
"""

import re
from typing import Any

ZERO_WIDTH_SPACE = "\u200b"

# _NAMES are whole tag names of control tokens. _PARTS are prefixes of longer names.
_NAMES = (
    "s|bos|eos|unk|pad|sep|cls|mask|sop|eop|role|system|user|assistant"
    "|tools?|toolcall|functions?|parameter|invoke|think|thinking|arg_key|arg_value|reponame|filename"
    "|repo_name|gh_stars|issue_(?:start|comment|closed)|commit_(?:before|msg|after)|empty_output|pr"
    "|code_to_intermediate|intermediate_to_code"
)
_PARTS = (
    r"(?:start|begin|beginning|end)_of_|tool_|function_|available_tools|fim_|im_|extra_id_|special_|unused\d"
    "|jupyter_|pr_"
)
_CONTROL = re.compile(
    rf"""
      <(?= [|\uff5c] | \w{{1,32}}\|> )
    | <(?= /?(?i: (?:{_NAMES})[>=] | (?:function|parameter|param|invoke|tool_output)\ name= | {_PARTS} ) )
    | <(?= /?(?:seed|minimax|mm|atem): | [A-Z_]{{1,32}}_TOKEN> | file_sep> )
    | \[(?= /?(?:INST|SYSTEM_PROMPT|THINK|AVAILABLE_TOOLS|TOOL_\w{{1,32}}|ARGS|CALL_ID|IMG)\] )
    | \[(?= (?:[gs]?MASK|CLS|SEP|PAD\d*|UNK)\] | \|\w{{1,32}}\|\] | e~\[ )
    | \](?= ~b\] | ~!b\[ )
    | >(?= >[A-Z]{{1,32}}<< )
    | [\u2329\u3008](?=\|) | \u25c1(?=/?think)
    """,
    re.VERBOSE,
)
# SmolLM3's template acts on these wherever they stand in a system message, even in a path.
_SWITCH = re.compile(r"/(?=think|no_think|system_override)")


def escape(text: str, *, system: bool = False) -> str:
    text = _CONTROL.sub(rf"\g<0>{ZERO_WIDTH_SPACE}", text)
    return _SWITCH.sub(f"/{ZERO_WIDTH_SPACE}", text) if system else text


def escape_data(data: Any) -> Any:
    """Escape every string in plain JSON data."""
    if isinstance(data, dict):
        return {escape_data(key): escape_data(value) for key, value in data.items()}
    if isinstance(data, list | tuple):
        return [escape_data(item) for item in data]
    return escape(data) if isinstance(data, str) else data
