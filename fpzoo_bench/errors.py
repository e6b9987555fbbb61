"""The one exception that entry points show without a traceback."""


class UserError(Exception):
    """A problem that the user can fix. The message names the cause."""


def brief(error: BaseException, limit: int = 300) -> str:
    """Another library's error on one line, for quoting in a message."""
    text = " ".join(str(error).split()) or type(error).__name__
    return text if len(text) <= limit else text[:limit] + "..."
