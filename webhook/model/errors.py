"""The error that users see."""


class InputError(Exception):
    """Input that cannot be used. The message is one line that names the cause and the fix."""
