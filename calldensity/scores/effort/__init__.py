"""Which windows were analysed, where and when, arranged in blocks."""
