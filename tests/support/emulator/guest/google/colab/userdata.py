from . import _message
from .errors import Error


class NotebookAccessError(Exception):
    pass


class SecretNotFoundError(Error):
    pass


class TimeoutException(Error):
    pass


def get(key):
    secret = _message.blocking_request("GetSecret", request={"key": key}, timeout_sec=10)
    if not secret:
        raise TimeoutException(f"No front end answered the request for secret {key}")
    if not secret.get("exists"):
        raise SecretNotFoundError(f"Secret {key} does not exist.")
    if not secret.get("access"):
        raise NotebookAccessError(f"This notebook may not read secret {key}")
    return secret.get("payload", "")
