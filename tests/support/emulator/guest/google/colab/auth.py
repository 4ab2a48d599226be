import os

from . import _message
from .errors import AuthorizationError

_CREDENTIALS = "/run/colab/auth_user_ephemeral"


def authenticate_user(clear_output=True, project_id=None):
    if not os.path.exists(_CREDENTIALS):
        request = {"authType": "auth_user_ephemeral"}
        _message.blocking_request("request_auth", request=request, timeout_sec=None)
    if not os.path.exists(_CREDENTIALS):
        raise AuthorizationError("The VM was given no user credentials")
