"""Google accounts: the consent page and oauth2.googleapis.com."""

import base64
import hashlib
import json
import time
from dataclasses import dataclass
from datetime import UTC, datetime
from urllib.parse import parse_qsl, unquote

from aiohttp import web
from yarl import URL

from .faults import Rejected

HOST = "oauth2.googleapis.com"
CLIENT_ID = "000000000000-emulated.apps.googleusercontent.com"
CLOUD_SDK_CLIENTS = "764086051850-"
CLOUD_SDK_REDIRECT = "https://sdk.cloud.google.com/applicationdefaultauthcode.html"
SCOPE_PREFIX = "https://www.googleapis.com/auth/"
CLI_SCOPES = ["userinfo.profile", "userinfo.email", "cloud-platform", "colaboratory", "drive.file"]
TOKEN_SECONDS = 3599


def timestamp(seconds):
    return datetime.fromtimestamp(seconds, UTC).strftime("%Y-%m-%dT%H:%M:%S.%fZ")


def _base64url(data):
    return base64.urlsafe_b64encode(data).decode().rstrip("=")


def _error(name, status=400):
    return web.json_response({"error": name, "error_description": "Refused."}, status=status)


@dataclass
class Grant:
    user: str
    client_id: str
    scopes: list
    revoked: bool = False

    @property
    def identity(self):
        number = int(hashlib.sha256(self.user.encode()).hexdigest(), 16)
        subject = f"1{number % 10**20:020}"
        return {"sub": subject, "email": self.user, "aud": self.client_id, "azp": self.client_id}


class Accounts:
    def __init__(self, new_secret):
        self._new_secret = new_secret
        self._client_secret = new_secret("client-")
        self._codes = {}
        self._refresh_tokens = {}
        self._access_tokens = {}
        self.routes = [
            ("POST", "/token", "token", self._token),
            ("GET|POST", "/tokeninfo", None, self._token_info),
        ]

    def authorized_user(self, user):
        scopes = ["openid", *(SCOPE_PREFIX + scope for scope in CLI_SCOPES)]
        return {
            "refresh_token": self._refresh_token(Grant(user, CLIENT_ID, scopes)),
            "client_id": CLIENT_ID,
            "client_secret": self._client_secret,
            "universe_domain": "googleapis.com",
            "account": "",
        }

    def cli_token_file(self, user):
        fields = self.authorized_user(user)
        grant = self._refresh_tokens[fields["refresh_token"]]
        return {
            **fields,
            "token": self._access_token(grant),
            "token_uri": f"https://{HOST}/token",
            "scopes": grant.scopes,
            "expiry": timestamp(time.time() + TOKEN_SECONDS),
        }

    def revoke(self, user):
        for grant in self._refresh_tokens.values():
            grant.revoked |= grant.user == user

    def approve(self, url, user):
        url = URL(url)
        asked = url.query
        assert (url.scheme, url.host) == ("https", "accounts.google.com"), url
        assert url.path in ("/o/oauth2/auth", "/o/oauth2/v2/auth"), url
        assert (asked["response_type"], asked["code_challenge_method"]) == ("code", "S256"), url
        client_id, redirect = asked["client_id"], asked["redirect_uri"]
        is_loopback = URL(redirect).scheme == "http" and (
            URL(redirect).host in ("127.0.0.1", "::1", "localhost")
        )
        is_cloud_sdk = redirect == CLOUD_SDK_REDIRECT and client_id.startswith(CLOUD_SDK_CLIENTS)
        if not (is_loopback or is_cloud_sdk):
            raise ValueError(f"redirect_uri_mismatch: {redirect}")
        code = self._new_secret("4/0")
        grant = Grant(user, client_id, asked["scope"].split())
        self._codes[code] = grant, redirect, asked["code_challenge"]
        return code

    def authenticate(self, request):
        scheme, _, token = request.headers.get("Authorization", "").partition(" ")
        if scheme.lower() != "bearer" or not (grant := self._grant_behind(token)):
            raise Rejected(401, "The request has no valid access token.")
        return grant

    def admit(self, request):
        """Anyone may call this host."""

    def _grant_behind(self, access_token):
        grant, expiry = self._access_tokens.get(access_token, (None, 0))
        return grant if time.time() < expiry and not grant.revoked else None

    def _refresh_token(self, grant):
        token = self._new_secret("1//")
        self._refresh_tokens[token] = grant
        return token

    def _access_token(self, grant):
        token = self._new_secret("ya29.")
        self._access_tokens[token] = grant, time.time() + TOKEN_SECONDS
        return token

    def _id_token(self, grant):
        now = int(time.time())
        claims = {"iss": "https://accounts.google.com", "iat": now, "exp": now + 3600}
        parts = {"alg": "RS256", "typ": "JWT"}, {**claims, **grant.identity, "email_verified": True}
        return self._new_secret("".join(_base64url(json.dumps(p).encode()) + "." for p in parts))

    def _token(self, request, _, body):
        form = dict(parse_qsl(body.decode()))
        client_id, client_secret = form.get("client_id"), form.get("client_secret")
        scheme, _, basic = request.headers.get("Authorization", "").partition(" ")
        if scheme == "Basic":
            client_id, client_secret = map(unquote, base64.b64decode(basic).decode().split(":", 1))
        if not client_secret or (client_id == CLIENT_ID and client_secret != self._client_secret):
            return _error("invalid_client", 401)

        if form.get("grant_type") == "refresh_token":
            grant = self._refresh_tokens.get(form.get("refresh_token"))
        elif form.get("grant_type") == "authorization_code":
            grant, *expected = self._codes.pop(form.get("code"), (None,))
            challenge = _base64url(hashlib.sha256(form.get("code_verifier", "").encode()).digest())
            if expected != [form.get("redirect_uri"), challenge]:
                grant = None
        else:
            return _error("unsupported_grant_type")
        if not grant or grant.revoked or grant.client_id != client_id:
            return _error("invalid_grant")

        answer = {
            "access_token": self._access_token(grant),
            "expires_in": TOKEN_SECONDS,
            "id_token": self._id_token(grant),
            "scope": " ".join(grant.scopes),
            "token_type": "Bearer",
        }
        if form["grant_type"] == "authorization_code":
            answer["refresh_token"] = self._refresh_token(grant)
        return web.json_response(answer)

    def _token_info(self, request, _, body):
        bearer = request.headers.get("Authorization", "").partition(" ")[2]
        token = {**request.query, **dict(parse_qsl(body.decode()))}.get("access_token", bearer)
        if not (grant := self._grant_behind(token)):
            return _error("invalid_token")
        seconds_left = int(self._access_tokens[token][1] - time.time())
        details = {"scope": " ".join(grant.scopes), "expires_in": str(seconds_left)}
        return web.json_response({**grant.identity, **details, "email_verified": "true"})
