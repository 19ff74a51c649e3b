"""The version of the layout in which models are pickled.

A pickle holds parameters, public fitted attributes and plain data, never an object of a private
class. A change to that data raises FORMAT_VERSION and teaches `upgrade` the step.
"""

from typing import Any

FORMAT_VERSION = 1
FORMAT_KEY = "_sklgp_format"


def upgrade(state: dict[str, Any]) -> dict[str, Any]:
    """Bring a pickled state to the current format, in place."""
    version = state.pop(FORMAT_KEY)
    if version > FORMAT_VERSION:
        raise ValueError(
            f"This model was saved in format {version}, and this sklgp reads formats up to "
            f"{FORMAT_VERSION}. Upgrade sklgp to open it."
        )
    return state
