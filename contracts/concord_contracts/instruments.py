"""The ids under which readers give an instrument's values to transforms.

An auxiliary id, such as `ESR1 [well 2]`, names a raw value that is never a feature. Signatures
record these ids, so they are part of the stored format.
"""

import re

# The Ct that stands for a well which did not amplify, as recorded values must be finite.
UNDETERMINED = 999.0

# NanoString's positive controls with their concentrations in fM, and its negative controls.
POSITIVES = {
    "POS_A(128)": 128.0,
    "POS_B(32)": 32.0,
    "POS_C(8)": 8.0,
    "POS_D(2)": 2.0,
    "POS_E(0.5)": 0.5,
    "POS_F(0.125)": 0.125,
}
NEGATIVES = tuple(f"NEG_{letter}(0)" for letter in "ABCDEFGH")
LANE_ATTRIBUTES = {name: f"{name} [lane]" for name in ("FovCount", "FovCounted", "BindingDensity")}

_AUXILIARY = re.compile(r" \[(?:well \d+|no template|housekeeper|lane)\]$")


def well(gene: str, number: int) -> str:
    """Return the id of a gene's Ct in one replicate well, counting from 1."""
    return f"{gene} [well {number}]"


def no_template(gene: str) -> str:
    """Return the id of the lowest Ct among the plate's no-template controls for a gene."""
    return f"{gene} [no template]"


def housekeeper(gene: str) -> str:
    """Return the id whose presence says that a file classes this gene as a housekeeper."""
    return f"{gene} [housekeeper]"


def is_auxiliary(name: str) -> bool:
    """Whether an id names a well, a control or a lane attribute, and not a feature."""
    return name.endswith("]") and _AUXILIARY.search(name) is not None
