from mpips.data.formats.detection import UnknownFormat

__all__ = ["UnknownFormat", "looks_like_table"]


def looks_like_table(head):
    from mpips.data.files.blocks import Block
    from mpips.data.files.file import File
    from mpips.data.tables import dialect

    return dialect.looks_like_table(Block(File("", 0, "plain"), head.text, 0, 0, 0))
