"""The values that the flags of `run` and `probe` take. Help shows them without importing numpy."""

ITEMSIZES = {
    "float32": 4,
    "float16": 2,
    "bfloat16": 2,
    "float64": 8,
    "uint8": 1,
    "int32": 4,
    "int64": 8,
}
GROUP_PATTERNS = ("rail", "symmetric", "asymmetric")
PATTERNS = (*GROUP_PATTERNS, "striping", "links")
DIRECTIONS = ("uni", "bi", "omni")
