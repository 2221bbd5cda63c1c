"""What each release stored, which every later one must open. Never edit or re-record a folder."""
