"""The root of colony's exceptions."""


class ColonyError(Exception):
    """A refusal or failure whose message names the cause. The `colony` command prints it as one line."""
