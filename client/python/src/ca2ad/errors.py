"""An exception for each error code. Match on the class or on `code`; the text is for people and may change."""

import re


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


# A mandate or a receipt failed one of AP2's checks.


class Ap2Error(Error):
    """Any code that starts with AP2_."""

    by_peer: bool = False
    """The peer refused the request, in a sealed reply. Otherwise this is the word of the agent's own daemon."""
    receipt: str | None = None
    """An Error receipt for `settle`: that of the payment mandate, or else of the checkout mandate."""
    checkout_receipt: str | None = None
    """That of the checkout mandate, if there is one for each."""
    a2a_code: int = -32602
    """The JSON-RPC code with which a receiver answers."""


class Ap2ExtensionRequired(Ap2Error):
    """The agent requires AP2, and the request did not activate it."""

    code = "AP2_EXTENSION_REQUIRED"


class Ap2NotActivated(Ap2Error):
    """AP2 is not active on the request, declared in the peer's card, or echoed in the reply."""

    code = "AP2_NOT_ACTIVATED"


class Ap2DataKey(Ap2Error):
    """A mandate is missing, shares its part, or has a key that the agent does not take."""

    code = "AP2_DATA_KEY"


class Ap2Role(Ap2Error):
    """The other side's card gives it no role for that key."""

    code = "AP2_ROLE"


class Ap2Malformed(Ap2Error):
    """A token or a message cannot be read."""

    code = "AP2_MALFORMED"


class Ap2Limit(Ap2Error):
    """A token or a message is over a limit."""

    code = "AP2_LIMIT"


class Ap2Schema(Ap2Error):
    """A body does not fit its model."""

    code = "AP2_SCHEMA"


class Ap2UnknownField(Ap2Error):
    """A body has a field that its model lacks."""

    code = "AP2_UNKNOWN_FIELD"


class Ap2Amount(Ap2Error):
    """An amount is inexact, out of range or in an unknown currency."""

    code = "AP2_AMOUNT"


class Ap2ConfirmationRequired(Ap2Error):
    """An unsigned intent waives the user's confirmation."""

    code = "AP2_CONFIRMATION_REQUIRED"


class Ap2MissingAuthorization(Ap2Error):
    """A cart or a payment is not signed."""

    code = "AP2_MISSING_AUTHORIZATION"


class Ap2Algorithm(Ap2Error):
    """A token uses an algorithm that is not supported."""

    code = "AP2_ALGORITHM"


class Ap2UntrustedKey(Ap2Error):
    """The config does not trust the signer's key."""

    code = "AP2_UNTRUSTED_KEY"


class Ap2BadSignature(Ap2Error):
    """A signature does not verify."""

    code = "AP2_BAD_SIGNATURE"


class Ap2Issuer(Ap2Error):
    """A token names the wrong issuer."""

    code = "AP2_ISSUER"


class Ap2Audience(Ap2Error):
    """A token is addressed to someone else."""

    code = "AP2_AUDIENCE"


class Ap2Nonce(Ap2Error):
    """A token does not answer the challenge."""

    code = "AP2_NONCE"


class Ap2Expired(Ap2Error):
    """A mandate, cart or checkout has ended."""

    code = "AP2_EXPIRED"


class Ap2NotYetValid(Ap2Error):
    """A token starts in the future."""

    code = "AP2_NOT_YET_VALID"


class Ap2HashMismatch(Ap2Error):
    """The content is not what was signed."""

    code = "AP2_HASH_MISMATCH"


class Ap2UnknownCart(Ap2Error):
    """The payment is for no cart or checkout that the agent knows."""

    code = "AP2_UNKNOWN_CART"


class Ap2TotalMismatch(Ap2Error):
    """The payment is not for the total."""

    code = "AP2_TOTAL_MISMATCH"


class Ap2PayeeMismatch(Ap2Error):
    """The payment is not to the checkout's merchant."""

    code = "AP2_PAYEE_MISMATCH"


class Ap2Method(Ap2Error):
    """The cart does not offer that payment method."""

    code = "AP2_METHOD"


class Ap2Typ(Ap2Error):
    """A segment's `typ` does not fit its place in the chain."""

    code = "AP2_TYP"


class Ap2Binding(Ap2Error):
    """A segment is not bound to the one before it."""

    code = "AP2_BINDING"


class Ap2Disclosure(Ap2Error):
    """A disclosure is malformed, repeated or unused."""

    code = "AP2_DISCLOSURE"


class Ap2Vct(Ap2Error):
    """A mandate is of the wrong type."""

    code = "AP2_VCT"


class Ap2NotClosed(Ap2Error):
    """The chain ends in an open mandate."""

    code = "AP2_NOT_CLOSED"


class Ap2PresetChanged(Ap2Error):
    """A closed mandate changes what an open one set."""

    code = "AP2_PRESET_CHANGED"


class Ap2Constraint(Ap2Error):
    """The purchase breaks one of the user's constraints, such as the budget."""

    code = "AP2_CONSTRAINT"


class Ap2UnresolvedConstraint(Ap2Error):
    """A constraint is unknown, withheld or cannot be evaluated."""

    code = "AP2_UNRESOLVED_CONSTRAINT"


class Ap2TransactionMismatch(Ap2Error):
    """The payment is for another checkout."""

    code = "AP2_TRANSACTION_MISMATCH"


class Ap2AlreadyUsed(Ap2Error):
    """The open mandate was good for one payment."""

    code = "AP2_ALREADY_USED"


class Ap2Replay(Ap2Error):
    """The mandate was accepted before."""

    code = "AP2_REPLAY"


class Ap2Declined(Ap2Error):
    """The mandate was refused before."""

    code = "AP2_DECLINED"


class Ap2UnknownReference(Ap2Error):
    """The receipt is for a mandate that the agent did not close or accept."""

    code = "AP2_UNKNOWN_REFERENCE"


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


_CLASSES = {kind.code: kind for kind in (*Error.__subclasses__(), *Ap2Error.__subclasses__()) if "code" in vars(kind)}


def _is_ap2(code: str) -> bool:
    return re.fullmatch("AP2_[A-Z0-9_]{1,60}", code) is not None


def _of_code(code: str, message: str) -> Error:
    error = _CLASSES.get(code, Ap2Error if _is_ap2(code) else Error)(message)
    error.code = code
    return error
