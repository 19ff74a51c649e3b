"""Native building blocks that release the GIL. They trust their callers to validate."""
