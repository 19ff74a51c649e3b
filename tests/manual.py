"""The Python code in the manual's pages."""

import re
import textwrap
from pathlib import Path

ROOT = Path(__file__).parents[1]


def code_blocks(path):
    found = re.findall(r"\.\. code-block:: python\n\n((?:(?: {4}.*)?\n)+)", path.read_text("utf-8"))
    return [textwrap.dedent(block) for block in found]
