"""Tell the runtime which of pydantic-ai's errors are bugs, and which give a retry delay.

They are all `RuntimeError`s, which are retried for a day. A handler may catch them by their class, so each
gains a base class and is not replaced.
"""

from functools import cache

from pydantic_ai.durable_exec import is_non_retryable, model_error_retry_after
from pydantic_ai.exceptions import (
    ModelAPIError,
    ModelAuthenticationError,
    ModelHTTPError,
    ModelNotFoundError,
    ModelQuotaExceededError,
    ModelRateLimitError,
    ModelRequestRejectedError,
    RunCancelled,
)

from colony.retry import Retry

LONGEST_WAIT = 3600.0

_BAD_REQUEST_STATUSES = 400, 413, 422
# An operator can fix these without changing the message, for example with a new API key.
_FIXABLE = ModelAuthenticationError, ModelNotFoundError, ModelQuotaExceededError, ModelRateLimitError


def classify(error: BaseException) -> None:
    if isinstance(error, BaseExceptionGroup):
        for each in error.exceptions:
            classify(each)
    elif _is_bug(error):
        _add_base(error, ValueError)
    elif isinstance(error, ModelAPIError) and (wait := model_error_retry_after(error, maximum=LONGEST_WAIT)):
        _add_base(error, Retry)
        vars(error)["after"] = wait


def _is_bug(error: BaseException) -> bool:
    if not isinstance(error, ModelAPIError):
        return is_non_retryable(error) or (isinstance(error, RunCancelled) and not isinstance(error, OSError))
    if isinstance(error, _FIXABLE):
        return False
    is_refused = isinstance(error, ModelHTTPError) and error.status_code in _BAD_REQUEST_STATUSES
    return is_refused or isinstance(error, ModelRequestRejectedError)


def _add_base(error: BaseException, base: type[Exception]) -> None:
    if not isinstance(error, base | OSError):  # An OSError is transient whatever else it is.
        error.__class__ = _with_base(error.__class__, base)  # type: ignore[arg-type]


@cache
def _with_base(cls: type[BaseException], base: type[Exception]) -> type[BaseException]:
    return type(cls.__name__, (cls, base), {"__module__": cls.__module__, "__init__": cls.__init__})
