"""An exception for each error code. Match on the class or on `code`; the text is for people and may change."""


class Error(Exception):
    """A failed call. A code that is newer than this package comes as this class."""

    code: str
    unknown_call: str | None = None
    """The id of a call whose outcome is not known. The peer may have acted, so do not resend blindly."""

    def __str__(self) -> str:
        return f"{self.code}: {super().__str__()}"


class PeerRefused(Error):
    """The peer refused the call. `code` is the peer's, so it never selects one of the classes below."""

    call_id: str
    authenticated: bool
    """If false, anyone on the path may have written the refusal, and the peer may have acted."""

    def __str__(self) -> str:
        return f"the peer refused with {self.code!r}: {self.args[0]!r}"


# The client must act.


class InvalidArgument(Error):
    """The request is malformed or too large."""

    code = "INVALID_ARGUMENT"


class InvalidCollateral(Error):
    """The collateral is malformed, expired or under no trusted root."""

    code = "INVALID_COLLATERAL"


class InvalidCard(Error):
    """The card is malformed, or none of the peer's pinned keys signed it."""

    code = "INVALID_CARD"


class UnknownHandle(Error):
    """The handle was used, released or expired, or is another agent's."""

    code = "UNKNOWN_HANDLE"


class UnknownPeer(Error):
    """The agent's config has no peer of that name."""

    code = "UNKNOWN_PEER"


class NoChain(Error):
    """No installed chain grants what was asked for."""

    code = "NO_CHAIN"


class ChallengeUsed(Error):
    """The peer's challenge has served a call already."""

    code = "CHALLENGE_USED"


class NotFound(Error):
    """There is no such entry, call, card or agent for this user."""

    code = "NOT_FOUND"


class Overloaded(Error):
    """Nothing happened. Slow down or release handles, and retry."""

    code = "OVERLOADED"


class ExtensionRequired(Error):
    """The other end does not speak ca2ad's extension."""

    code = "EXTENSION_REQUIRED"


class ReplyClosed(Error):
    """The admission's reply has been sealed already."""

    code = "REPLY_CLOSED"


# The operator must act.


class NotGranted(Error):
    """This user lacks the verb for that agent."""

    code = "NOT_GRANTED"


class DelegationNotPermitted(Error):
    """The delegation is beyond the config's bounds."""

    code = "DELEGATION_NOT_PERMITTED"


class LimitReached(Error):
    """The agent has its limit of chains or revocations."""

    code = "LIMIT_REACHED"


class ConfigError(Error):
    """The config is faulty."""

    code = "CONFIG_ERROR"


class AttestationUnavailable(Error):
    """The guest could not make a report."""

    code = "ATTESTATION_UNAVAILABLE"


class LedgerUnavailable(Error):
    """The entry could not be written, usually for a full disk."""

    code = "LEDGER_UNAVAILABLE"


class LedgerDamaged(Error):
    """The ledger was changed on disk."""

    code = "LEDGER_DAMAGED"


class LedgerArchived(Error):
    """The entry has been moved to an archive."""

    code = "LEDGER_ARCHIVED"


class ShuttingDown(Error):
    """The daemon is stopping."""

    code = "SHUTTING_DOWN"


class Internal(Error):
    """A fault of the daemon's."""

    code = "INTERNAL"


# A chain, offer, record or verdict failed one of the profile's checks.


class InvalidCredential(Error):
    """A credential is malformed or forged."""

    code = "INVALID_CREDENTIAL"


class UntrustedDelegationRoot(Error):
    """The chain starts at a key that the agent does not trust."""

    code = "UNTRUSTED_DELEGATION_ROOT"


class ScopeEscalation(Error):
    """A credential grants more than its parent."""

    code = "SCOPE_ESCALATION"


class BrokenDelegationLink(Error):
    """A credential does not follow from the one before it."""

    code = "BROKEN_DELEGATION_LINK"


class DelegationDepthExceeded(Error):
    """The chain is too long."""

    code = "DELEGATION_DEPTH_EXCEEDED"


class CredentialReplay(Error):
    """The chain repeats a credential id."""

    code = "CREDENTIAL_REPLAY"


class CredentialNotYetValid(Error):
    """A credential starts in the future."""

    code = "CREDENTIAL_NOT_YET_VALID"


class CredentialExpired(Error):
    """A credential has ended."""

    code = "CREDENTIAL_EXPIRED"


class CredentialRevoked(Error):
    """A credential was revoked."""

    code = "CREDENTIAL_REVOKED"


class RevocationStatusUnknown(Error):
    """The agent has no revocation snapshot that is recent enough."""

    code = "REVOCATION_STATUS_UNKNOWN"


class InvalidRevocation(Error):
    """A revocation is malformed or forged."""

    code = "INVALID_REVOCATION"


class HolderProofInvalid(Error):
    """The proof does not show that its sender holds the chain."""

    code = "HOLDER_PROOF_INVALID"


class ScopeNotPermitted(Error):
    """The capability is outside the effective scope."""

    code = "SCOPE_NOT_PERMITTED"


class AttestationFailed(Error):
    """The offer does not meet the config's demands."""

    code = "ATTESTATION_FAILED"


class SealedChannelError(Error):
    """A box or chunk is altered, repeated or out of order."""

    code = "SEALED_CHANNEL_ERROR"


class TransportError(Error):
    """The peer's document is malformed."""

    code = "TRANSPORT_ERROR"


class ResponseAuthenticationFailed(Error):
    """The verdict is missing or forged. The peer may have acted."""

    code = "RESPONSE_AUTHENTICATION_FAILED"


class ProvenanceLinkBroken(Error):
    """A record does not follow from its parent."""

    code = "PROVENANCE_LINK_BROKEN"


class TraceRecordInvalid(Error):
    """A TRACE record is malformed or forged."""

    code = "TRACE_RECORD_INVALID"


class TraceDigestUnsupported(Error):
    """A TRACE record uses an unknown digest."""

    code = "TRACE_DIGEST_UNSUPPORTED"


# The client's own.


class DaemonUnreachable(Error):
    """No connection, a lost one, or no answer in time. A request in flight may have run."""

    code = "DAEMON_UNREACHABLE"


class PeerUnreachable(Error):
    """No offer, card or verdict came from the peer. `__cause__` says why."""

    code = "PEER_UNREACHABLE"


class ReplyTruncated(Error):
    """The reply is missing, or ended before its last chunk."""

    code = "REPLY_TRUNCATED"


class UnexpectedAnswer(Error):
    """Whatever is on the socket answered as no ca2ad of this version does."""

    code = "UNEXPECTED_ANSWER"


_CLASSES = {kind.code: kind for kind in Error.__subclasses__() if kind is not PeerRefused}


def _of_code(code: str, message: str) -> Error:
    error = _CLASSES.get(code, Error)(message)
    error.code = code
    return error
