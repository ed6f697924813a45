"""Validate URL params and describe failed requests, without quoting the URL, which may hold a secret."""

from urllib.parse import urlsplit


def check_url(name: str, url: str | None) -> None:
    if url is None:
        return
    try:
        parts = urlsplit(url)
        good = parts.scheme in ("http", "https") and parts.hostname and parts.port != 0
    except ValueError:
        good = False
    if not good or len(url) > 2000 or not url.isprintable() or " " in url:
        raise ValueError(f"{name} must be an http:// or https:// URL of at most 2,000 characters")


def why_failed(error: BaseException) -> tuple[str, bool]:
    """Return the innermost cause, and whether it is that the host refused the connection."""
    for _ in range(20):
        inner = (
            error.exceptions[0]
            if isinstance(error, BaseExceptionGroup)
            else error.__cause__ or error.__context__
        )
        if inner is None:
            break
        error = inner
    if isinstance(error, ConnectionRefusedError):
        return "nothing listens there", True
    return (getattr(error, "strerror", None) or type(error).__name__)[:200], False
