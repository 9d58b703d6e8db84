"""The keyed hash of record ids, which both Python and the score encoder's kernel compute."""

from streamrcf.jit.decorators import jit_inline
from streamrcf.jit.splitmix import BitsT, mix_bits


@jit_inline
def compute_keyed_hash(
    first_key: BitsT, second_key: BitsT, first_word: BitsT, second_word: BitsT
) -> tuple[BitsT, BitsT]:
    """Return the high and low half of a 128-bit hash of two unsigned 64-bit words. Under one key, it is a bijection."""
    low_half = mix_bits(second_key ^ second_word ^ mix_bits(first_key ^ first_word))
    return mix_bits(first_key ^ first_word ^ mix_bits(low_half)), low_half
