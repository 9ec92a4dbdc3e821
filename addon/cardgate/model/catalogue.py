"""Every finding code, with its default action, its meaning and its remedy."""

from enum import StrEnum
from typing import Self


class Action(StrEnum):
    BLOCK = "block"
    TAG = "tag"
    IGNORE = "ignore"


class Code(StrEnum):
    """`meaning` and `remedy` are fixed text, safe to put before a model."""

    default: Action
    meaning: str
    remedy: str

    def __new__(
        cls, code: str, default: Action = Action.BLOCK, meaning: str = "", remedy: str = ""
    ) -> Self:
        member = str.__new__(cls, code)
        member._value_ = code
        member.default, member.meaning, member.remedy = default, meaning, remedy
        return member

    CARD_MISSING = (
        "card.missing",
        Action.BLOCK,
        "No agent card was found.",
        "Have the agent publish /.well-known/agent-card.json, or give its rule a card_url or "
        "card_file.",
    )
    CARD_UNREACHABLE = (
        "card.unreachable",
        Action.BLOCK,
        "The card could not be fetched: DNS, connection, TLS, a 5xx answer or the deadline.",
        "Check that the proxy can reach the host. Use --upstream-ca for a private CA, and "
        "stale_if_error to ride out outages.",
    )
    CARD_PROTECTED = (
        "card.protected",
        Action.BLOCK,
        "The card's URL answered 401 or 403.",
        "Give the agent's rule a card_url with card_credentials, or a card_file.",
    )
    CARD_REDIRECT = (
        "card.redirect",
        Action.BLOCK,
        "The card's URL answered with a redirect, which is never followed.",
        "If the redirect's target is right, make it the rule's card_url.",
    )
    CARD_STALE = (
        "card.stale",
        Action.TAG,
        "The card was used past its expiry, under stale_if_error.",
        "Find out why the card's host is unreachable before the allowance runs out.",
    )
    CARD_TOO_LARGE = (
        "card.too_large",
        Action.BLOCK,
        "The card is over 1 MiB.",
        "Ask the agent's owner to publish a smaller card.",
    )
    CARD_MALFORMED = (
        "card.malformed",
        Action.BLOCK,
        "The card is not JSON, is nested too deeply, or gives one key two values.",
        "Ask the agent's owner to fix the card. `cardgate check` names the place.",
    )
    CARD_INVALID = (
        "card.invalid",
        Action.BLOCK,
        "A required field of the card is missing or of the wrong type.",
        "Ask the agent's owner to fix the card. If the fault is harmless, tag this finding in the "
        "agent's rule.",
    )
    CARD_NONCONFORMING = (
        "card.nonconforming",
        Action.TAG,
        "The card is usable but departs from the specification.",
        "Tell the agent's owner. `cardgate check` lists each departure.",
    )
    CARD_CHANGED = (
        "card.changed",
        Action.TAG,
        "The card or its signer changed within the last day.",
        "Review the change with `cardgate cards diff`. To refuse any change, give the rule a pin.",
    )
    CARD_DOWNGRADED = (
        "card.downgraded",
        Action.TAG,
        "The card's signature once verified and no longer does.",
        "Ask the agent's owner why. To require a signature, list keys in the agent's rule.",
    )
    CARD_PIN_MISMATCH = (
        "card.pin_mismatch",
        Action.BLOCK,
        "The card's digest is not the one that the policy pins.",
        "Review the change with `cardgate cards diff`, then update the rule's pin.",
    )
    INTERFACE_INSECURE = (
        "interface.insecure",
        Action.BLOCK,
        "The card, an interface or a credential URL uses plain HTTP.",
        "Have the agent serve and advertise https:// URLs. On a network that you trust, set "
        "allow_http in its rule.",
    )
    INTERFACE_FOREIGN = (
        "interface.foreign",
        Action.BLOCK,
        "An interface is off the card's domain, or its URL is unusable.",
        "Have the agent advertise its public URL. If the other host is the same party's, add it "
        "to the rule's extra_hosts.",
    )
    PROVIDER_MISMATCH = (
        "provider.mismatch",
        Action.TAG,
        "The provider's URL is on another domain than the card.",
        "The provider is only a claim. If it is right, add its host to the rule's extra_hosts.",
    )
    SIGNATURE_MISSING = (
        "signature.missing",
        Action.TAG,
        "The card is not signed.",
        "Ask the agent's owner to sign the card, and list the key in the rule's keys.",
    )
    SIGNATURE_UNVERIFIED = (
        "signature.unverified",
        Action.TAG,
        "The card is signed, but the signature proves nothing.",
        "List the owner's public key in the rule's keys, or have it published at a jku on the "
        "card's own domain.",
    )
    SIGNATURE_INVALID = (
        "signature.invalid",
        Action.BLOCK,
        "The card's signature does not verify, or its key is revoked or expired.",
        "The card changed after signing, or the key is wrong. Ask the owner to sign the card as "
        "it is served, with a current key.",
    )
    SIGNATURE_UNTRUSTED = (
        "signature.untrusted",
        Action.BLOCK,
        "The policy lists keys for this agent, and none of them vouches for the card.",
        "If the owner has rotated keys, confirm the new one with them and add it to the rule's "
        "keys.",
    )
    SIGNATURE_PARTIAL = (
        "signature.partial",
        Action.TAG,
        "The signature does not cover everything that the card says.",
        "Treat the listed paths as unsigned. To fix their content, give the rule a pin.",
    )
    AUTH_NONE = (
        "auth.none",
        Action.TAG,
        "The card declares no authentication.",
        "If the agent is meant to be public, ignore this finding in its rule.",
    )
    AUTH_UNEXPECTED_CREDENTIALS = (
        "auth.unexpected_credentials",
        Action.BLOCK,
        "Credentials were sent to an agent that declares no authentication.",
        "Stop sending them, or have the card declare its scheme. For an agent behind a login of "
        "its host's, set card_credentials.",
    )
    TEXT_HIDDEN = (
        "text.hidden",
        Action.BLOCK,
        "The card holds text that a person would not see.",
        "Read the decoded text with `cardgate check`, and do not use the agent until it is gone.",
    )
    TEXT_SUSPICIOUS = (
        "text.suspicious",
        Action.TAG,
        "The card has wording aimed at the model that reads it, or an encoded payload.",
        "Read the passage with `cardgate check`. If it is harmless, ignore this finding in the "
        "agent's rule.",
    )
    CALL_UNDECLARED = (
        "call.undeclared",
        Action.BLOCK,
        "The card does not declare this URL and binding, or the agent redirected the call "
        "elsewhere.",
        "Call a URL that the card declares. If the right card is elsewhere, give the rule a "
        "card_url.",
    )
    CALL_TENANT = (
        "call.tenant",
        Action.BLOCK,
        "The call's tenant is not exactly the interface's.",
        "Send the tenant that the card gives for this interface, or none if it gives none.",
    )
    CALL_AMBIGUOUS = (
        "call.ambiguous",
        Action.BLOCK,
        "The request cannot be parsed, is a batch, or is open to two readings.",
        "Send one call as plain UTF-8 JSON, with each key once and spelled as in the "
        "specification.",
    )
    CALL_TOO_LARGE = (
        "call.too_large",
        Action.BLOCK,
        "The request is over a size limit, or the proxy cannot hold it now.",
        "Send less, or raise limits.max_body. For a host that is no agent, list it in "
        "other_traffic.allow.",
    )
    CALL_DENIED = (
        "call.denied",
        Action.BLOCK,
        "The policy forbids this agent, client or operation.",
        "If the call is wanted, allow it in the agent's rule.",
    )
    CALL_WEBHOOK = (
        "call.webhook",
        Action.BLOCK,
        "A push-notification URL is outside the hosts that the policy allows.",
        "Use an allowed host, or add this one to the rule's webhooks.",
    )
    VERSION_MISSING = (
        "version.missing",
        Action.TAG,
        "A 1.0 call came without A2A-Version, so the header was added.",
        "Have the client send A2A-Version: 1.0.",
    )
    VERSION_UNSUPPORTED = (
        "version.unsupported",
        Action.BLOCK,
        "The A2A version is not offered by the interface, not allowed by the policy, or not a "
        "version.",
        "Use a version that both the card and the policy's versions list. No A2A-Version means "
        "0.3.",
    )
    VERSION_MISMATCH = (
        "version.mismatch",
        Action.BLOCK,
        "A2A-Version contradicts the call's dialect, a second header or the query.",
        "Send one A2A-Version, the one whose method names the call uses.",
    )
    DESTINATION_MISMATCH = (
        "destination.mismatch",
        Action.BLOCK,
        "The CONNECT target, TLS server name and Host header disagree.",
        "Have the client use one host name for all three.",
    )
    DESTINATION_DENIED = (
        "destination.denied",
        Action.BLOCK,
        "The policy forbids this destination or protocol.",
        "If it is wanted, list the host in other_traffic.allow, or in other_traffic.passthrough "
        "if it does not speak HTTP.",
    )
    INTERNAL_ERROR = (
        "internal.error",
        Action.BLOCK,
        "The gate itself failed, or cannot write its audit log.",
        "Read the proxy's console for the cause. No policy can waive this finding.",
    )
