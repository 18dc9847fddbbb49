"""Names an S3 failure by its error code. Statuses mislead: a stale token is 400, a bad key 403."""

from uncut.errors import Outcome, OutcomeError

_DENIED = {
    "AccessDenied",
    "AllAccessDisabled",
    "AccountProblem",
    "KMS.AccessDeniedException",
    "403",
}
_UNAVAILABLE = [
    (
        "credentials",
        "Refresh Uncut's AWS credentials, and check the machine's clock.",
        "ExpiredToken InvalidToken InvalidTokenId TokenRefreshRequired InvalidAccessKeyId "
        "SignatureDoesNotMatch RequestTimeTooSkewed",
    ),
    (
        "no_bucket",
        "Check the bucket's name, region and endpoint, or create it.",
        "NoSuchBucket InvalidBucketName PermanentRedirect AuthorizationHeaderMalformed",
    ),
    (
        "archived",
        "Restore the object from its archive storage class, then fetch again.",
        "InvalidObjectState",
    ),
    (
        "throttled",
        "Try again shortly.",
        "SlowDown SlowDownRead SlowDownWrite Throttling ThrottlingException RequestLimitExceeded "
        "TooManyRequests KMS.ThrottlingException",
    ),
    (
        "credentials",
        "Enable the bucket's KMS key, or cancel its deletion.",
        "KMS.DisabledException KMS.KMSInvalidStateException KMS.NotFoundException",
    ),
]


def classify(code: str, action: str, location: str) -> OutcomeError:
    """`action` is the IAM action that the call needed."""
    if code in _DENIED:
        detail = (
            f"{location} refused {action}. Grant it to Uncut's identity, "
            "along with the use of the bucket's KMS key if it has one."
        )
        return OutcomeError(Outcome.DENIED, "store_policy", detail)
    for reason, advice, codes in _UNAVAILABLE:
        if code in codes.split():
            return OutcomeError(Outcome.UNAVAILABLE, reason, f"{location}: {code}. {advice}")
    detail = f"{location}: {code}. Check that the store is up and reachable, then try again."
    return OutcomeError(Outcome.UNAVAILABLE, "store_down", detail)
