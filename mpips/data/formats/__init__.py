"""The formats, each a small encoder over blocks of lines or records."""
