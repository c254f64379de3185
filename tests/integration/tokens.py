"""The real registry with token authentication. The token server is a stand-in that follows the token spec."""

import base64
import secrets
import ssl
import time
from contextlib import contextmanager
from urllib.parse import parse_qs

import jwt
import trustme

from tests.integration.registries import PASSWORD, USER, serve_registry
from tests.stand_ins.http import answering

SERVICE, ISSUER = "registry", "tokens"
IDENTITY_TOKEN = "identity-s3cret"
BASIC = "Basic " + base64.b64encode(f"{USER}:{PASSWORD}".encode()).decode()


@contextmanager
def serve_with_tokens(folder):
    """Yields the registry and the token server. Anyone may pull; a login gets whatever it asks for.

    The server's `life` is a token's real seconds, and `says` holds further fields of its answer.
    """
    authority = trustme.CA()
    authority.cert_pem.write_to_path(folder / "tokens.pem")
    signer = authority.issue_cert(ISSUER)
    chain = [base64.b64encode(ssl.PEM_cert_to_DER_cert(signer.cert_chain_pems[0].bytes().decode())).decode()]

    def answer(asked):
        if asked.method == "POST":
            fields, field = parse_qs(asked.body.decode()), "access_token"
            if (fields["grant_type"], fields["refresh_token"]) != (["refresh_token"], [IDENTITY_TOKEN]):
                return 400, {}, {"error": "invalid_grant"}
        else:
            fields, field = asked.query, "token"
            if asked.headers["Authorization"] not in (None, BASIC):
                return 401, {}, {"details": "incorrect username or password"}
        known = asked.method == "POST" or asked.headers["Authorization"]
        scopes = [scope.split(":") for scope in " ".join(fields.get("scope", ())).split()]
        access = [
            {"type": kind, "name": name, "actions": actions.split(",") if known else ["pull"]}
            for kind, name, actions in scopes
        ]
        at = int(time.time())
        claims = {"iss": ISSUER, "aud": fields["service"][0], "jti": secrets.token_hex(), "access": access}
        claims |= {"iat": at, "exp": at + server.life}
        token = jwt.encode(
            claims, jwt.Key.load(signer.private_key_pem.bytes(), "ES256"), "ES256", {"x5c": chain}
        )
        return 200, {}, {field: token} | server.says

    with answering(answer) as server:
        server.life, server.says = 300, {}
        token = {"realm": f"{server.url}/token", "service": SERVICE, "issuer": ISSUER}
        with serve_registry(
            folder, auth={"token": token | {"rootcertbundle": str(folder / "tokens.pem")}}
        ) as served:
            yield served, server
