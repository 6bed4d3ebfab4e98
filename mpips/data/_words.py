from mpips.data.columns.words import split_words, word_cells

__all__ = ["split_words", "word_cells"]
