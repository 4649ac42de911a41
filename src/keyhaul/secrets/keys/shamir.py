"""Shamir shares, bytewise in GF(2^8). A share is its y bytes, then one x byte."""

import os
from collections.abc import Sequence

from keyhaul.errors import IntegrityError


def split(secret: bytes, count: int, threshold: int) -> list[bytes]:
    polynomials = [(*os.urandom(threshold - 1), byte) for byte in secret]
    return [bytes([*(_evaluate(each, x) for each in polynomials), x]) for x in range(1, count + 1)]


def _evaluate(coefficients: Sequence[int], x: int) -> int:
    y = 0
    for coefficient in coefficients:
        y = _multiply(y, x) ^ coefficient
    return y


def combine(shares: Sequence[bytes]) -> bytes:
    if len({len(share) for share in shares}) != 1 or len({share[-1:] for share in shares}) != len(shares):
        raise IntegrityError("the key groups hold shares that do not belong together")
    secret = bytearray(len(shares[0]) - 1)
    for share in shares:
        weight = 1
        for other in shares:
            if other[-1] != share[-1]:
                weight = _multiply(weight, _multiply(other[-1], _inverse(other[-1] ^ share[-1])))
        for index, y in enumerate(share[:-1]):
            secret[index] ^= _multiply(y, weight)
    return bytes(secret)


def _multiply(left: int, right: int) -> int:
    product = 0
    for bit in range(8):
        product ^= left * (right >> bit & 1)
        left = left << 1 ^ 0x11B * (left >> 7)
    return product


def _inverse(value: int) -> int:
    # value^254, which is the product of value^2, value^4, … value^128.
    result = 1
    for _ in range(7):
        value = _multiply(value, value)
        result = _multiply(result, value)
    return result
