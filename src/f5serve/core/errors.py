"""The failures that reach a user. Each message names its cause and, where there is one, the limit."""


class F5ServeError(Exception):
    """A failure that is shown as its message alone. `cause` is its label in metrics and reports."""

    cause = "internal"


class InputError(F5ServeError, ValueError):
    """The request, file or setting is wrong, and sending it again will not help."""

    cause = "input"


class BusyError(F5ServeError):
    """The queue or the GPU is full. The same request may succeed later."""

    cause = "busy"


class UnavailableError(F5ServeError):
    """The server is starting, stopping or out of reach."""

    cause = "unavailable"


class SynthesisError(F5ServeError):
    """An accepted request failed through no fault of its own."""


class OutOfMemoryError(SynthesisError):
    cause = "out_of_memory"


class NonFiniteError(SynthesisError):
    cause = "non_finite"


class LanguageModelError(SynthesisError):
    """It never stopped, or stopped at once. The same seed would do so again."""

    cause = "language_model"


class EngineDeadError(SynthesisError):
    """The engine can do no more work, and the process must be restarted."""

    cause = "engine_dead"


class SetupError(F5ServeError):
    """This host lacks something: a package, a download, a free port or a working engine."""

    cause = "setup"


def cause_of(error: BaseException) -> str:
    return error.cause if isinstance(error, F5ServeError) else F5ServeError.cause
