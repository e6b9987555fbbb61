"""The one exception that entry points show without a traceback."""

import contextlib
import sys
from collections.abc import Iterator


class UserError(Exception):
    """A problem that the user can fix. The message names the cause."""


def brief(error: BaseException, limit: int = 300) -> str:
    """Another library's error on one line, for quoting in a message."""
    text = " ".join(str(error).split()) or type(error).__name__
    return text if len(text) <= limit else text[:limit] + "..."


@contextlib.contextmanager
def one_line_errors() -> Iterator[None]:
    try:
        yield
    except UserError as error:
        sys.exit(f"error: {error}")
    except KeyboardInterrupt:
        print("\nStopped. Finished rows are kept; the same command continues.", file=sys.stderr)
        sys.exit(130)
