import gzip
import zlib

import brotli
import pytest

from cardgate.call import TooLarge, inflate
from cardgate.call.inflate import zstd
from tests.call.spellings import NOISE

TEXT = NOISE + bytes(500_000) + NOISE[:999]
each_coding = pytest.mark.parametrize(
    ("coding", "squeeze"),
    [
        (b"gzip", gzip.compress),
        (b"x-gzip", lambda text: gzip.compress(text[:9]) + gzip.compress(text[9:])),
        (b"Deflate", zlib.compress),
        (b"deflate", lambda text: zlib.compress(text, wbits=-15)),
        (b"br", lambda text: brotli.compress(text, quality=4)),
        (b"zstd", lambda text: zstd.compress(text[:9]) + zstd.compress(text[9:])),
        (b"zstd, identity,gzip", lambda text: gzip.compress(zstd.compress(text))),
    ],
)


@each_coding
def test_a_body_inflates_up_to_the_limit_and_no_further(coding, squeeze):
    assert inflate(squeeze(TEXT), coding, len(TEXT)) == TEXT
    with pytest.raises(TooLarge):
        inflate(squeeze(TEXT), coding, len(TEXT) - 1)


@each_coding
@pytest.mark.parametrize("damage", [lambda body: body[:-3], lambda body: body + b"junk"])
def test_a_damaged_stream_is_an_error(coding, squeeze, damage):
    with pytest.raises(ValueError, match=r"cut short|not valid"):
        inflate(damage(squeeze(TEXT)), coding, 1 << 20)


@pytest.mark.parametrize("coding", [b"snappy", b"gzip," * 5])
def test_an_unusable_coding_is_an_error(coding):
    with pytest.raises(ValueError, match="coding"):
        inflate(b"x", coding, 9)


def test_a_plain_body_is_limited_too():
    assert inflate(b"abc", b"", 3) == b"abc"
    with pytest.raises(TooLarge):
        inflate(b"abc", b"identity", 2)


@pytest.mark.parametrize(
    ("coding", "squeeze"), [(b"gzip", gzip.compress), (b"zstd", zstd.compress)]
)
def test_many_streams_inflate_only_if_they_hold_something(coding, squeeze):
    assert len(inflate(squeeze(bytes(1024)) * 3000, coding, 1 << 22)) == 1024 * 3000
    with pytest.raises(TooLarge, match="streams"):
        inflate(squeeze(b"") * 3000, coding, 1 << 22)
