"""Fast operations on blocks of delimited text, before they are parsed."""

import re

import numpy as np

from betahat.sources.files.reader import QUOTED_NA

# Small enough for the processor's cache.
_SLICE_BYTES = 1 << 18


def normalize_lines(lines: str | bytes) -> bytes:
    """Return lines that all end in a line feed, which is the only line end that Polars supports."""
    if isinstance(lines, str):
        return lines.encode()
    if b"\r" in lines:
        codes = np.frombuffer(lines, np.uint8)
        if (codes.take(np.flatnonzero(codes == ord("\r")) + 1, mode="clip") != ord("\n")).any():
            return lines.replace(b"\r\n", b"\n").replace(b"\r", b"\n")
    return lines


def count_character(block: bytes, character: str) -> int:
    """In slices that fit the cache, this is five times as fast as bytes.count."""
    if character.encode() not in block:
        return 0
    codes = np.frombuffer(block, np.uint8)
    return sum(
        int(np.count_nonzero(codes[start : start + _SLICE_BYTES] == ord(character)))
        for start in range(0, len(codes), _SLICE_BYTES)
    )


def contains_word(block: bytes, word: bytes) -> bool:
    """Return whether a lowercase ASCII word occurs in any letter case. Several times as fast as `word in block`."""
    if not all(code in block or upper in block for code, upper in zip(word, word.upper(), strict=True)):
        return False
    codes = np.frombuffer(block, np.uint8)
    for start in range(0, len(codes) - len(word) + 1, _SLICE_BYTES):
        folded = codes[start : start + _SLICE_BYTES + len(word) - 1] | 32
        end = len(folded) - len(word) + 1
        matches = np.flatnonzero((folded[:end] == word[0]) & (folded[2 : end + 2] == word[2]))
        if len(matches) and (folded[matches[:, None] + np.arange(len(word))] == list(word)).all(axis=1).any():
            return True
    return False


def keep_na_quotes(block: bytes, separator: str) -> bytes:
    """Rewrite each field "NA" so that it is parsed as QUOTED_NA. Both parsers discard whether a field was quoted."""
    if b"N" not in block or not contains_word(block, b'"na"'):
        return block
    escaped = re.escape(separator)
    pattern = rf'"NA"(?<![^{escaped}\n ]"NA")(?![^{escaped}\r\n ])'
    return re.sub(pattern.encode(), ('"' + QUOTED_NA.replace('"', '""') + '"').encode(), block)
