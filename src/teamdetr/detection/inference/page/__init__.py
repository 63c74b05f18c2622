"""What the page of ``serve`` and that of a web export share. Both find these files under shared/."""

from pathlib import Path

SHARED = Path(__file__).with_name("shared")
