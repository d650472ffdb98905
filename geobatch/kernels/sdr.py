"""Numenta's coordinate code: hash every cell of a box, and keep the bits of the highest.

A cell's decimal text goes through MD5, which seeds a lagged Fibonacci generator. Cells are hashed
in batches, with each step a loop over the batch, so that the steps vectorise.
"""

from typing import Any

import numpy as np
from numpy import uint8, uint32, uint64

from geobatch.kernels import Numbers
from geobatch.kernels.jit import helper, kernel

_BATCH = 128
_DIGITS = 18  # a sign, the 16 digits of 2**53, and a comma
_ZERO, _MINUS, _COMMA, _END = b"0-,\x80"  # the last is how MD5 ends a message
_LOW_32, _LOW_31 = uint64(2**32 - 1), uint64(2**31 - 1)

# MD5, as RFC 1321 defines it.
_START = np.array([0x67452301, 0xEFCDAB89, 0x98BADCFE, 0x10325476], uint32)
_SINES = (np.abs(np.sin(np.arange(1, 65))) * 2**32).astype(uint32)
_SHIFTS = np.array([[7, 12, 17, 22], [5, 9, 14, 20], [4, 11, 16, 23], [6, 10, 15, 21]], uint32)
_FIRST_WORD, _WORD_STRIDE = (0, 1, 5, 0), (1, 5, 3, 7)


def _generator_weights() -> Numbers:
    """The generator is linear, so each of its outputs is a weighted sum of its 31 first words."""
    words = np.eye(31, dtype=uint64)
    for step in range(312):  # the first 310 outputs are thrown away
        words[(step + 3) % 31] = (words[(step + 3) % 31] + words[step % 31]) % _LOW_32
    return words[[313 % 31, 314 % 31]].astype(uint32)


_WEIGHTS = _generator_weights()


@helper
def _md5_step(work: Numbers, word: Numbers, step: int) -> None:
    a, b, c, d = work[-step & 3], work[1 - step & 3], work[2 - step & 3], work[3 - step & 3]
    stage, sine = step >> 4, _SINES[step]
    shift = _SHIFTS[stage, step & 3] & 31
    for i in range(_BATCH):
        if stage == 0:
            mixed = d[i] ^ (b[i] & (c[i] ^ d[i]))
        elif stage == 1:
            mixed = c[i] ^ (d[i] & (b[i] ^ c[i]))
        elif stage == 2:
            mixed = b[i] ^ c[i] ^ d[i]
        else:
            mixed = c[i] ^ (b[i] | ~d[i])
        total = uint32(a[i] + mixed + word[i] + sine)
        a[i] = b[i] + (uint32(total << shift) | uint32(total >> (-shift & 31)))


@helper
def _md5(digest: Numbers, work: Numbers, words: Numbers, lengths: Numbers) -> None:
    """Hash the messages in the columns of `words`, which lack only their lengths. Clear them."""
    blocks = 1
    for i in range(_BATCH):
        last = (lengths[i] + 8) >> 6
        words[16 * last + 14, i] = 8 * lengths[i]
        blocks = max(blocks, last + 1)
    for row in range(4):
        for i in range(_BATCH):
            digest[row, i] = work[row, i] = _START[row]
    for block in range(blocks):
        for step in range(64):
            word = (_FIRST_WORD[step >> 4] + _WORD_STRIDE[step >> 4] * step) & 15
            _md5_step(work, words[16 * block + word], step)
        for row in range(4):
            for i in range(_BATCH):
                digest[row, i] += work[row, i] * (64 * block <= lengths[i] + 8)
                work[row, i] = digest[row, i]
    words[:] = 0


@helper
def _big_endian(word: Any) -> Any:
    x = uint32(word)
    return uint64(uint32((x << 24) | ((x & 0xFF00) << 8) | ((x >> 8) & 0xFF00) | (x >> 24)))


@helper
def _fold(x: Any) -> Any:
    """Return a smaller number that is the same modulo 2**32 - 1."""
    return (x & _LOW_32) + (x >> uint64(32))


@helper
def _remainder(x: Any) -> Any:
    folded = _fold(x)
    return folded - _LOW_32 if folded >= _LOW_32 else folded


@helper
def _draw(orders: Numbers, digest: Numbers, sums: Numbers) -> None:
    """Turn digests into orders, whose low 32 bits are also the draw that picks the bit."""
    word, first, second = sums[0], sums[1], sums[2]
    for i in range(_BATCH):
        word[i] = _remainder(_big_endian(digest[2, i]) + _big_endian(digest[3, i]))
        first[i] = second[i] = 0
    for index in range(31):
        first_weight, second_weight = uint64(_WEIGHTS[0, index]), uint64(_WEIGHTS[1, index])
        for i in range(_BATCH):
            value = word[i] & _LOW_32
            first[i] += _fold(value * first_weight)
            second[i] += _fold(value * second_weight)
            product = value * uint64(16807)
            folded = (product & _LOW_31) + (product >> uint64(31))
            word[i] = folded - _LOW_31 if folded >= _LOW_31 else folded
    for i in range(len(orders)):
        high = (_remainder(second[i]) >> uint64(1)) & uint64(0xFFFF)
        orders[i] = (high << uint64(32)) | (_remainder(first[i]) >> uint64(1))


@kernel
def order_cells(orders: Numbers, centres: Numbers, radii: Numbers, sizes: Numbers) -> None:
    """Write the order of every cell of every box. `sizes` counts each box's cells.

    The text is kept up in this one function: handing arrays to a helper for each cell would cost
    more in reference counts than the hashing does.
    """
    last = centres.shape[1] - 1
    room = 16 * ((_DIGITS * (last + 1) + 8) // 64 + 1)
    text_words, words = np.zeros(room, uint32), np.zeros((room, _BATCH), uint32)
    text = text_words.view(uint8)
    starts, cell = np.zeros(last + 1, np.int64), np.zeros(last + 1, np.int64)
    lengths, sums = np.zeros(_BATCH, uint32), np.zeros((3, _BATCH), uint64)
    digest, work = np.zeros((4, _BATCH), uint32), np.zeros((4, _BATCH), uint32)
    point, left, length = -1, 0, 0
    for start in range(0, len(orders), _BATCH):
        batch = orders[start : start + _BATCH]
        for i in range(len(batch)):
            # Step to the next cell, the last axis fastest. The text is stale from `changed` on.
            if not left:
                point, changed = point + 1, 0
                left = sizes[point]
                for axis in range(last + 1):
                    cell[axis] = centres[point, axis] - radii[point]
            else:
                changed = last
                while cell[changed] == centres[point, changed] + radii[point]:
                    cell[changed] -= 2 * radii[point]
                    changed -= 1
                cell[changed] += 1
            left -= 1
            units = uint64(abs(cell[last])) % uint64(10)
            if changed == last > 0 and 0 < units < 9:
                text[length - 1] = _ZERO + units  # most often, only the last digit changes
            else:
                end = starts[changed]
                for axis in range(changed, last + 1):
                    starts[axis], text[end] = end, _MINUS
                    first, rest = end + (cell[axis] < 0), uint64(abs(cell[axis]))
                    end, power = first + 1, uint64(10)
                    while rest >= power:
                        end, power = end + 1, power * uint64(10)
                    for place in range(end - 1, first - 1, -1):
                        text[place], rest = _ZERO + rest % uint64(10), rest // uint64(10)
                    text[end] = _COMMA
                    end += 1
                for place in range(end, length + 1):
                    text[place] = 0
                length, text[end - 1] = end - 1, _END
            lengths[i] = length
            for word in range((length >> 2) + 1):
                words[word, i] = text_words[word]
        _md5(digest, work, words, lengths)
        _draw(batch, digest, sums)


@helper
def _count_below(values: Numbers, limit: Any) -> int:
    below = 0
    for i in range(len(values)):
        below += values[i] < limit
    return below


@kernel
def pick_bits(out: Numbers, orders: Numbers, sizes: Numbers, n: int) -> None:
    """Write each box's distinct bits in ascending order, then -1. `orders` is overwritten.

    Orders are uniform, so a threshold leaves few candidates. Those are ranked by counting, which
    vectorises, where sorting them would mispredict a branch at every step.
    """
    w = out.shape[1]
    bits, ranked = np.empty(w + 1, np.int64), np.empty(w, np.int64)
    start = 0
    for point in range(len(out)):
        box = orders[start : start + sizes[point]]
        start += len(box)
        share, threshold = 2.0 * (w + 4) / len(box), 0
        while share < 1 and not threshold:
            threshold = int(2.0**48 * (1 - share))
            if len(box) - _count_below(box, threshold) < w:
                share, threshold = 2 * share, 0
        found = 0
        for i in range(len(box)):
            order = box[i]
            box[found] = order
            found += order >= threshold
        kept = 0
        for i in range(found):
            # A tie goes to the later cell. It changes nothing: equal orders have equal bits.
            beaten = _count_below(box[:i], box[i] + 1) + _count_below(box[i:found], box[i])
            bits[kept] = uint32(box[i]) % uint32(n)
            kept += beaten >= found - w
        ranked[:] = -1
        for i in range(kept):
            ranked[_count_below(bits[:kept], bits[i])] = bits[i]
        distinct = 0
        for i in range(w):
            out[point, i] = -1
            out[point, distinct] = ranked[i]
            distinct += ranked[i] >= 0


@kernel
def count_shared(out: Numbers, a: Numbers, a_rows: Numbers, b: Numbers, b_rows: Numbers) -> None:
    """Count the ids that each pair of rows has in common."""
    for pair in range(len(out)):
        one, other = a[a_rows[pair]], b[b_rows[pair]]
        shared = 0
        for i in range(len(one)):
            if one[i] >= 0:
                for j in range(len(other)):
                    shared += one[i] == other[j]
        out[pair] = shared
