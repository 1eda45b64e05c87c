"""The patterns' names, for help and schemas, which should not wait for numpy."""

PATTERN_NAMES = (
    "ring",
    "halving",
    "doubling",
    "halving-doubling",
    "xor",
    "swing",
    "bruck",
    "direct",
)
