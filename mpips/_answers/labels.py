"""Keys and users' text, as a report shows them."""


def labels_of(keys: list[int], names: list[str | None]) -> list[str | int]:
    """Return each key's name, or else the key."""
    return [key if name is None else name for key, name in zip(keys, names, strict=True)]


def printable(label: object) -> str:
    """Return users' text in a form that cannot steer a terminal or break a line."""
    text = str(label)
    return text if text.isprintable() else repr(text)
