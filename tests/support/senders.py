"""Small helpers for sending."""

import base64
import os
import time

import grpc

from uncut.access.registries import FileTokens
from uncut.access.tokens import Scope, new_token
from uncut.artifacts.refs import Ref
from uncut.clock import now_ms
from uncut.otlp.signals import SIGNALS


def export(server, body, signal="traces", token=None, credentials=None, **options):
    """Sends one OTLP/gRPC request, and returns the response's bytes."""
    body = body if isinstance(body, bytes) else body.SerializeToString()
    address, settings = server.addresses["otlp_grpc"], [("grpc.use_local_subchannel_pool", 1)]
    if credentials:
        channel = grpc.secure_channel(address, credentials, settings)
    else:
        channel = grpc.insecure_channel(address, settings)
    with channel:
        call = channel.unary_unary(f"/{SIGNALS[signal].grpc_service}/Export")
        return call(body, 120, [("authorization", f"Bearer {token}")] if token else (), **options)


def tenant_token(tokens_file, tenant):
    """Adds an ingest token to the file, and returns it."""
    token, record = new_token("", tenant, (Scope.INGEST,), now_ms(), None)
    FileTokens(tokens_file).add(record)
    return token


def noise(size):
    """Text that neither compresses much nor repeats."""
    return base64.b85encode(os.urandom(size)).decode()[:size]


def wait_for_expiry(ref):
    time.sleep(max(Ref.parse(ref).segment.expires_ms - now_ms(), 0) / 1000 + 0.01)
