"""Another library's exception as one line for a user."""


def describe(error: BaseException) -> str:
    """Its first line, and that of the exception behind it, since transformers wraps a cause in general advice."""
    chain = [error]
    while (behind := _behind(chain[-1])) and behind not in chain:
        chain.append(behind)
    said, root = _first_line(error), _first_line(chain[-1])
    return said if root in said else f"{said} ({root})"


def _behind(error: BaseException) -> BaseException | None:
    return error.__cause__ if error.__suppress_context__ else error.__context__


def _first_line(error: BaseException) -> str:
    return str(error).strip().partition("\n")[0] or type(error).__name__
