"""Constrained decoding: make a reply follow a JSON Schema or a Lark grammar, with llguidance.

In a Lark grammar `<[7]>` is the token with that number, and `json_rule` stands for a schema:

    start: <[7]> "call: " {json_rule(schema)} <[8]>
"""
