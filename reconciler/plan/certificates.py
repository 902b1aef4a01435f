"""Generated keys and certificates, which are of use only beside those that they sign or match."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import suppress
from functools import lru_cache
from itertools import islice, permutations, product

from cryptography import x509
from cryptography.exceptions import InvalidSignature, UnsupportedAlgorithm
from cryptography.hazmat.primitives.asymmetric.types import PublicKeyTypes
from cryptography.hazmat.primitives.serialization import load_pem_private_key

_MOST_TRIES = 64
_Link = tuple[str, str, bool]
"""Two texts, and whether the first is signed by the second; else they have one public key."""


@lru_cache(maxsize=1024)
def _parsed(text: str) -> tuple[PublicKeyTypes | None, x509.Certificate | None]:
    pem = text.replace("\\n", "\n").encode()
    with suppress(ValueError, UnsupportedAlgorithm):
        certificate = x509.load_pem_x509_certificate(pem)
        return certificate.public_key(), certificate
    with suppress(ValueError, TypeError, UnsupportedAlgorithm):
        return load_pem_private_key(pem, None, unsafe_skip_rsa_key_validation=True).public_key(), None
    return None, None


def _holds(first: str, second: str, signed: bool) -> bool:
    (key, certificate), (other_key, issuer) = _parsed(first), _parsed(second)
    if not signed:
        return key is not None and key == other_key
    if certificate and issuer:
        with suppress(ValueError, TypeError, InvalidSignature):
            certificate.verify_directly_issued_by(issuer)
            return True
    return False


def is_like(text: str, first: str, second: str) -> bool:
    """In the names and the signer that two renderings agree on, and which therefore come from the values."""

    def traits(text: str) -> tuple[object, ...]:
        if not (certificate := _parsed(text)[1]):
            return None, None, None
        extensions = {type(each.value): each.value for each in certificate.extensions}
        return certificate.subject, *map(
            extensions.get, (x509.SubjectAlternativeName, x509.AuthorityKeyIdentifier)
        )

    return all(
        own == one or one != other
        for own, one, other in zip(*map(traits, (text, first, second)), strict=True)
    )


def groups(samples: Collection[str]) -> Iterator[tuple[list[str], list[_Link]]]:
    """Those of one rendering that belong together, and how."""
    links = [
        (*pair, signed)
        for pair in permutations(samples, 2)
        for signed in (False, True)
        if _holds(*pair, signed)
    ]
    left = dict.fromkeys(samples)
    while left:
        members = [left.popitem()[0]]
        for member in members:
            for other in (each for link in links if member in link for each in link[:2] if each in left):
                del left[other]
                members.append(other)
        yield members, [link for link in links if link[0] in members]


def ends_of(texts: Sequence[str]) -> list[float]:
    """Of those that are certificates."""
    return [each.not_valid_after_utc.timestamp() for _, each in map(_parsed, texts) if each]


def matching(
    candidates: Mapping[str, Sequence[str]], links: Collection[_Link], now: float
) -> dict[str, str] | None:
    """One candidate for each sample, such that they fit as the samples do and none has expired."""
    for choice in islice(product(*candidates.values()), _MOST_TRIES):
        chosen = dict(zip(candidates, choice, strict=True))
        relevant = (link for link in links if link[0] in chosen and link[1] in chosen)
        if all(now < end for end in ends_of(choice)) and all(
            _holds(chosen[a], chosen[b], signed) for a, b, signed in relevant
        ):
            return chosen
    return None
