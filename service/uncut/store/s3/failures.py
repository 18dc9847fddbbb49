"""Names an S3 failure by its error code. Statuses mislead: a stale token is 400, a bad key 403."""

import re

from uncut.errors import Outcome, OutcomeError
from uncut.store.s3.transport import HttpAnswer

_EXPIRED_KEYS = ("ExpiredToken", "TokenRefreshRequired")
_WRONG_KEYS = ("InvalidToken", "InvalidTokenId", "InvalidAccessKeyId", "SignatureDoesNotMatch")
REFUSED_KEYS = _EXPIRED_KEYS + _WRONG_KEYS
_DENIED = (
    "AccessDenied",
    "AllAccessDisabled",
    "AccountProblem",
    "KMS.AccessDeniedException",
    "403",
)
_UNAVAILABLE = [
    ("credentials", "Uncut's AWS credentials have expired. Renew them.", _EXPIRED_KEYS),
    ("credentials", "Uncut's AWS credentials are wrong or revoked. Replace them.", _WRONG_KEYS),
    ("credentials", "Set this machine's clock.", ("RequestTimeTooSkewed",)),
    (
        "credentials",
        "Enable the bucket's KMS key, or cancel its deletion.",
        ("KMS.DisabledException", "KMS.KMSInvalidStateException", "KMS.NotFoundException"),
    ),
    (
        "no_bucket",
        "Check the bucket's name, region and endpoint, or create it.",
        ("NoSuchBucket", "InvalidBucketName", "PermanentRedirect", "AuthorizationHeaderMalformed"),
    ),
    (
        "archived",
        "Restore the object from its archive storage class, then fetch again.",
        ("InvalidObjectState",),
    ),
    (
        "throttled",
        "Try again shortly.",
        (
            *("SlowDown", "SlowDownRead", "SlowDownWrite", "Throttling", "ThrottlingException"),
            *("RequestLimitExceeded", "TooManyRequests", "KMS.ThrottlingException", "429"),
        ),
    ),
]


def error_field(answer: HttpAnswer, name: str) -> str | None:
    """Takes only a plain word, so that it is fit to show. The body need not be XML."""
    found = re.search(rb"<%b>([\w.-]{1,80})</" % name.encode(), answer.body)
    return found[1].decode() if found else None


def error_code(answer: HttpAnswer) -> str:
    return error_field(answer, "Code") or str(answer.status)


def classify(code: str, action: str, location: str) -> OutcomeError:
    """`action` is the IAM action that the call needed."""
    if code in _DENIED:
        detail = (
            f"{location} refused {action}. Grant it to Uncut's identity, "
            "along with the use of the bucket's KMS key if it has one."
        )
        return OutcomeError(Outcome.DENIED, "store_policy", detail)
    if code in ("NotImplemented", "501"):
        detail = f"{location} does not implement {action} as Uncut uses it. Run `uncut doctor`."
        return OutcomeError(Outcome.UNAVAILABLE, "store_down", detail)
    for reason, advice, codes in _UNAVAILABLE:
        if code in codes:
            return OutcomeError(Outcome.UNAVAILABLE, reason, f"{location}: {code}. {advice}")
    return store_down(code, location)


def store_down(cause: str, location: str) -> OutcomeError:
    detail = f"{location}: {cause}. Check that the store is up and reachable, then try again."
    return OutcomeError(Outcome.UNAVAILABLE, "store_down", detail)
