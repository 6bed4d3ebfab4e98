"""Giving one spelling to the cells that stand for one value. Saved models depend on these rules."""

from libc.math cimport NAN, fabs
from libc.stdint cimport int64_t, uint8_t, uint32_t, uint64_t
from libc.string cimport memcmp, memcpy, memset

from scan cimport mix_key, scan_hash, scan_is_digit


cdef extern from "cell_text.h" nogil:
    ctypedef struct Cell:
        const uint8_t* text
        Py_ssize_t size

    enum:
        CELL_GOOD, CELL_EMPTY, CELL_INVALID, CELL_AMBIGUOUS

    const char* CELL_MISSING
    Cell cell_trimmed(Cell cell)
    Cell cell_label(Cell cell)
    Cell cell_category(Cell cell)
    bint cell_is_among(Cell cell, const char* words)
    bint cell_drop_start(Cell* cell, const char* start)
    int cell_drop_digits(Cell* cell, int most, int* value)
    bint cell_drop_clock(Cell* cell, int most, int* hours, double* seconds)
    int cell_number(Cell cell, int thousands, double* out)
    int cell_date(Cell cell, int order, double* out)


cdef enum:  # what a spelling does besides trimming; see the stub
    FOLD_TRIM = 1
    FOLD_POINT_ZERO = 2
    FOLD_MISSING = 4
    FOLD_TRUTH = 8
    FOLD_AMOUNT = 16
    FOLD_VERSION_1 = 32
    FOLD_OWN_KEY = 64

cdef enum:  # a cell's shape: the digits before and after its point, a byte each, and then these
    IS_NUMERAL = 1 << 16
    IS_PADDED = 1 << 17
    IS_TRAILING = 1 << 18
    IS_ROUNDED = 1 << 19
    IS_MISSING = 1 << 20
    IS_TRUTH = 1 << 21

cdef enum:  # what is noticed while cells become keys and values
    MARK_BLANK = 1
    MARK_LOST = 2
    MARK_HASHED = 4
    MARK_UNREAD = 8
    MARK_WIDE = 128

cdef enum:
    LONGEST_PART = 63  # of a numeral, before or after its point; longer ones are just text
    ROOM = 2 * LONGEST_PART + 4

ctypedef struct Rules:
    int folds
    int digits
    int decimals
    int thousands

ctypedef struct Numeral:
    bint negative
    Cell whole
    Cell fraction
    int exponent  # -1 if it has none


cdef inline Rules rules_of(spelling) except *:
    folds, digits, decimals, thousands = spelling or (0, 0, 0, "")
    if not (0 <= digits <= LONGEST_PART and 0 <= decimals <= LONGEST_PART):
        raise ValueError(f"numbers cannot be padded to {digits} digits and {decimals} decimals")
    return Rules(folds, digits, decimals, ord(thousands or "\0"))


cdef inline Cell leading_digits(Cell* cell) noexcept nogil:
    cdef Cell digits = Cell(cell.text, 0)
    while digits.size < cell.size and scan_is_digit(cell.text[digits.size]):
        digits.size += 1
    cell.text += digits.size
    cell.size -= digits.size
    return digits


cdef inline bint read_numeral(Cell cell, uint8_t point, Numeral* out) noexcept nogil:
    """Take apart a cell such as -007, 3.10 or 1.5E+12, which is not empty; say if it was one."""
    out.negative = cell.text[0] == c"-"
    cell = Cell(cell.text + out.negative, cell.size - out.negative)
    out.whole = leading_digits(&cell)
    out.fraction, out.exponent = Cell(cell.text, 0), -1
    if not 0 < out.whole.size <= LONGEST_PART:
        return False
    if cell.size > 1 and cell.text[0] == point and scan_is_digit(cell.text[1]):
        cell = Cell(cell.text + 1, cell.size - 1)
        out.fraction = leading_digits(&cell)
    if cell.size > 2 and out.whole.size == 1 and cell.text[0] | 32 == c"e" and cell.text[1] == c"+":
        cell = Cell(cell.text + 2, cell.size - 2)
        if not cell_drop_digits(&cell, 3, &out.exponent):
            return False
    return cell.size == 0 and out.fraction.size <= LONGEST_PART


cdef inline Cell without_last_zeros(Cell digits) noexcept nogil:
    while digits.size and digits.text[digits.size - 1] == c"0":
        digits.size -= 1
    return digits


cdef inline bint is_rounded(const Numeral* numeral) noexcept nogil:
    """A float holds 15 digits. A spreadsheet shows a number of 12 or more with only six."""
    return 11 <= numeral.exponent < 20 and (
        numeral.exponent >= 16 or 0 < numeral.fraction.size < numeral.exponent
    )


cdef inline bint is_missing(Cell cell) noexcept nogil:
    if not 2 <= cell.size <= 4 or cell.text[0] | 32 != c"n" and cell.text[1] | 32 != c"n":
        return cell.size == 0
    return cell_is_among(cell, CELL_MISSING) or cell.size == 4 and not memcmp(cell.text, b"None", 4)


cdef inline int truth_of(Cell cell) noexcept nogil:
    """Return 1 for true and 0 for false, in any letter case, and -1 for all else."""
    if not 4 <= cell.size <= 5 or cell.text[cell.size - 1] | 32 != c"e":
        return -1
    return 1 if cell_is_among(cell, b"true ") else 0 if cell_is_among(cell, b"false ") else -1


cdef inline int read_number(Cell cell, int thousands, double* out) noexcept nogil:
    cdef int state = cell_number(cell, thousands, out)
    if state == CELL_INVALID:
        out[0] = truth_of(cell_trimmed(cell))
        return CELL_GOOD if out[0] >= 0 else CELL_INVALID
    return state


cdef inline int read_duration(Cell cell, double* out) noexcept nogil:
    """Read 8:30, 8:30 PM, -26:00:00.5, 2 days or -1 days +23:00:00, as seconds."""
    cdef int days = 0, hours = 0
    cdef double rest = 0
    cell = cell_trimmed(cell)
    cdef Cell given = cell, after_days
    cdef int sign = -1 if cell_drop_start(&cell, b"-") else 1
    after_days = cell
    if cell_drop_digits(&after_days, 9, &days) and cell_drop_start(&after_days, b" day"):
        cell_drop_start(&after_days, b"s")
        cell_drop_start(&after_days, b",")
        cell, days, sign = cell_trimmed(after_days), sign * days, 1
        cell_drop_start(&cell, b"+")
        if not cell.size:
            out[0] = 86400.0 * days
            return CELL_GOOD
    else:
        days = 0
    if not cell_drop_clock(&cell, 9, &hours, &rest):
        return CELL_EMPTY if cell_number(given, 0, out) == CELL_EMPTY else CELL_INVALID
    if cell_is_among(cell, b"am pm "):
        hours, cell.size = hours % 12 + 12 * cell_is_among(cell, b"pm "), 0
    out[0] = 86400.0 * days + sign * (3600.0 * hours + rest)
    return CELL_INVALID if cell.size else CELL_GOOD


cdef inline int read_value(Cell cell, int reading, int notation, double* out) noexcept nogil:
    """Read a number, a time or a duration, as the first letter of that says; or else give NaN."""
    cdef int state
    if reading == c"n":
        state = read_number(cell, notation, out)
    else:
        state = cell_date(cell, notation, out) if reading == c"t" else read_duration(cell, out)
    if state != CELL_GOOD:
        out[0] = NAN
    return state


cdef inline uint32_t shape_of(Cell cell, uint8_t point) noexcept nogil:
    cdef Numeral numeral
    cell = cell_trimmed(cell)
    if is_missing(cell):
        return IS_MISSING
    if not read_numeral(cell, point, &numeral):
        return IS_TRUTH * (truth_of(cell) >= 0)
    if numeral.exponent >= 0:
        return IS_ROUNDED * is_rounded(&numeral)
    return (
        IS_NUMERAL | numeral.whole.size | numeral.fraction.size << 8
        | IS_PADDED * (numeral.whole.size > 1 and numeral.whole.text[0] == c"0")
        | IS_TRAILING * (0 < without_last_zeros(numeral.fraction).size < numeral.fraction.size)
    )


cdef inline Cell written(uint64_t size, bint negative, int digits, uint8_t* room) noexcept nogil:
    """Write a whole number, padded to so many ``digits``, at the end of ``room``."""
    cdef uint8_t* first = room + ROOM
    negative = negative and size
    while size or digits > 0:
        first -= 1
        first[0] = c"0" + size % 10
        size, digits = size // 10, digits - 1
    if negative:
        first -= 1
        first[0] = c"-"
    return Cell(first, room + ROOM - first)


cdef inline Cell whole_part(
    double value, double exact_below, const Rules* rules, uint8_t* room
) noexcept nogil:
    """Spell a float by its whole part. A null text stands for an id that has lost digits."""
    if fabs(value) < exact_below:
        return written(<uint64_t><int64_t>fabs(value), value < 0, max(rules.digits, 1), room)
    return Cell(NULL, 0) if fabs(value) <= 2.0 ** 64 else Cell(room, 0)


cdef inline Cell by_value(Cell cell, const Rules* rules, uint8_t* room) noexcept nogil:
    cdef double value
    if read_value(cell, c"n", rules.thousands, &value) > CELL_EMPTY:
        return cell
    return whole_part(value, 2.0 ** 53, rules, room)


cdef inline Cell padded(Numeral* numeral, const Rules* rules, uint8_t* room) noexcept nogil:
    """Write a numeral with the zeros before and after it that ``rules`` ask for, and no others."""
    cdef Cell whole = numeral.whole, fraction = without_last_zeros(numeral.fraction)
    while whole.size and whole.text[0] == c"0":
        whole = Cell(whole.text + 1, whole.size - 1)
    cdef Py_ssize_t size = numeral.negative and whole.size + fraction.size > 0
    cdef Py_ssize_t zeros = max(rules.digits - whole.size, 0)
    room[0] = c"-"
    memset(room + size, c"0", zeros)
    memcpy(room + size + zeros, whole.text, whole.size)
    size += zeros + whole.size
    if fraction.size or rules.decimals:
        room[size] = c"."
        memset(room + size + 1, c"0", rules.decimals)
        memcpy(room + size + 1, fraction.text, fraction.size)
        size += 1 + max(fraction.size, rules.decimals)
    return Cell(room, size)


cdef inline bint is_own_key(Cell cell, uint64_t* out) noexcept nogil:
    """Say whether a cell is a whole number that fits in a key, with no sign and no padding."""
    cdef uint64_t value = 0
    cdef Py_ssize_t place
    if not 0 < cell.size <= 20 or cell.size > 1 and cell.text[0] == c"0":
        return False
    for place in range(cell.size):
        if not scan_is_digit(cell.text[place]):
            return False
        value = 10 * value + cell.text[place] - c"0"
    out[0] = value
    return cell.size < 20 or memcmp(cell.text, b"18446744073709551615", 20) <= 0


cdef inline Cell spelled(Cell cell, const Rules* rules, uint8_t* room) noexcept nogil:
    """Return the cell as ``rules`` spell it, perhaps in ``room``; a null text if it is rounded."""
    cdef Numeral numeral
    cdef int folds = rules.folds
    if folds == 0 or folds == FOLD_VERSION_1:
        return cell_category(cell) if folds else cell
    cell = cell_trimmed(cell)
    if cell.size == 0:
        return cell
    if not read_numeral(cell, c"," if rules.thousands == c"." else c".", &numeral):
        if folds & FOLD_AMOUNT:
            return by_value(cell, rules, room)
        if folds & FOLD_MISSING and is_missing(cell):
            return Cell(cell.text, 0)
        if folds & FOLD_TRUTH and truth_of(cell) >= 0:
            return written(truth_of(cell), False, 1, room)
        return cell
    if numeral.exponent >= 0 and not folds & FOLD_POINT_ZERO:
        return cell
    if is_rounded(&numeral):
        return Cell(NULL, 0)
    if folds & FOLD_AMOUNT and (numeral.exponent >= 0 or numeral.fraction.size):
        return by_value(cell, rules, room)
    if numeral.exponent >= 0:
        if not without_last_zeros(numeral.fraction).size <= numeral.exponent < 20:
            return cell
        return by_value(cell, rules, room)
    if rules.digits and (
        numeral.fraction.size or rules.decimals or numeral.whole.text[0] == c"0"
        or numeral.whole.size < rules.digits
    ):
        return padded(&numeral, rules, room)
    if folds & FOLD_POINT_ZERO and not without_last_zeros(numeral.fraction).size:
        cell.size = numeral.negative + numeral.whole.size
    return cell


cdef inline uint8_t hashed(uint64_t state, Cell name, uint64_t* key) noexcept nogil:
    """Find the key of a spelled cell, given the ``state`` after its prefix; return its marks."""
    cdef uint8_t bits = 0
    cdef Py_ssize_t place
    for place in range(name.size):
        state = scan_hash(state, name.text + place, 1)
        bits |= name.text[place]
    key[0] = mix_key(state)
    if name.size:
        return bits & MARK_WIDE | MARK_HASHED
    return MARK_BLANK if name.text else MARK_LOST
