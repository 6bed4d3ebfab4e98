/* Reading the text of one cell as a category, a number or a date, as people write them. */
#ifndef MPIPS_CELL_TEXT_H
#define MPIPS_CELL_TEXT_H

#include <stdio.h>
#include <stdlib.h>

#include "scan.h"

typedef struct {
    const uint8_t *text;
    ptrdiff_t size;
} Cell;

enum { CELL_GOOD, CELL_EMPTY, CELL_INVALID, CELL_AMBIGUOUS };
enum { LONGEST_NUMBER = 400 };

#define CELL_OF(literal) ((Cell){(const uint8_t *)(literal), sizeof(literal) - 1})

static inline int cell_drop_start(Cell *cell, const char *start) {
    ptrdiff_t size = strlen(start);
    if (cell->size < size || memcmp(cell->text, start, size)) return 0;
    cell->text += size, cell->size -= size;
    return 1;
}

static inline int cell_drop_end(Cell *cell, const char *end) {
    ptrdiff_t size = strlen(end);
    if (cell->size < size || memcmp(cell->text + cell->size - size, end, size)) return 0;
    cell->size -= size;
    return 1;
}

/* Drops spaces, tabs and no-break spaces from both ends. */
MPIPS_INLINE Cell cell_trimmed(Cell cell) {
    if (!cell.size || ((int8_t)cell.text[0] > ' ' && (int8_t)cell.text[cell.size - 1] > ' '))
        return cell;
    while (cell_drop_start(&cell, " ") || cell_drop_start(&cell, "\t") ||
           cell_drop_start(&cell, "\xc2\xa0") || cell_drop_end(&cell, " ") ||
           cell_drop_end(&cell, "\t") || cell_drop_end(&cell, "\xc2\xa0")) {}
    return cell;
}

/* Whether the cell is one of the lower-case `words`, each ended by a space, in any letter case. */
static int cell_is_among(Cell cell, const char *words) {
    for (const char *after; (after = strchr(words, ' ')); words = after + 1) {
        if (after - words != cell.size) continue;
        ptrdiff_t i = 0;
        while (i < cell.size && words[i] == cell.text[i] + 32 * ((uint8_t)(cell.text[i] - 'A') < 26))
            i++;
        if (i == cell.size) return 1;
    }
    return 0;
}

#define CELL_MISSING "na n/a nan null \\n #n/a <na> nat "
#define CELL_NO_NUMBER CELL_MISSING "none missing unknown ? - -- . "

/* A whole number is written 7.0 once its column has had a gap in pandas. */
MPIPS_INLINE Cell cell_label(Cell cell) {
    cell = cell_trimmed(cell);
    if (cell.size < 3 || (cell.text[cell.size - 2] != '.' && cell.text[cell.size - 3] != '.'))
        return cell;
    ptrdiff_t point = cell.text[0] == '-';
    while (scan_is_digit(cell.text[point])) point++; /* stops at the point, if not before */
    Cell decimals = {cell.text + point, cell.size - point};
    if (point && cell_is_among(decimals, ".0 .00 ")) cell.size = point;
    return cell;
}

/* One spelling for what programs write in several: gaps, truth values and whole numbers. */
MPIPS_INLINE Cell cell_category(Cell cell) {
    cell = cell_label(cell);
    if (cell.size < 2 || cell.size > 5) return cell;
    int second = cell.text[1] | 32;
    if (second != 'a' && second != '/' && second != 'u' && second != 'n' && second != 'r')
        return cell;
    if (cell_is_among(cell, CELL_MISSING)) return CELL_OF("");
    if (cell_is_among(cell, "true ")) return CELL_OF("true");
    return cell_is_among(cell, "false ") ? CELL_OF("false") : cell;
}

static inline void cell_drop_currency(Cell *cell) {
    static const char *const signs[] = {"$", "\xe2\x82\xac", "\xc2\xa3", "\xc2\xa5"};
    for (int i = 0; i < 4; i++)
        if (cell_drop_start(cell, signs[i]) || cell_drop_end(cell, signs[i])) break;
    *cell = cell_trimmed(*cell);
}

static inline int cell_drop_minus(Cell *cell) {
    return cell_drop_start(cell, "-") || cell_drop_start(cell, "\xe2\x88\x92");
}

/* Drops a mark that may stand between digits, and returns a byte for it; or returns 0. */
static inline int cell_drop_mark(Cell *cell) {
    if (cell_drop_start(cell, ".") || cell_drop_start(cell, ",") || cell_drop_start(cell, "'"))
        return cell->text[-1];
    if (cell_drop_start(cell, "\xe2\x80\x99")) return '\'';
    int is_space = cell_drop_start(cell, " ") || cell_drop_start(cell, "\xc2\xa0") ||
                   cell_drop_start(cell, "\xe2\x80\xaf");
    return is_space ? ' ' : 0;
}

/* Reads up to `most` digits from the start of a cell; returns how many there were. */
static inline int cell_drop_digits(Cell *cell, int most, int *value) {
    int count = 0;
    for (*value = 0; count < most && cell->size && scan_is_digit(*cell->text); count++)
        *value = *value * 10 + (*cell->text++ - '0'), cell->size--;
    return count;
}

static int cell_any_number(Cell cell, int thousands, double *out) {
    if (cell_is_among(cell, CELL_NO_NUMBER)) return CELL_EMPTY;
    if (cell.size > LONGEST_NUMBER) return CELL_INVALID;
    int negative = cell.text[0] == '(' && cell_drop_end(&cell, ")") && cell_drop_start(&cell, "(");
    negative = negative || cell_drop_minus(&cell);
    int power = cell_drop_end(&cell, "%") ? -2 : 0;
    cell_drop_currency(&cell);
    negative = negative || (!cell_drop_start(&cell, "+") && cell_drop_minus(&cell));
    if (cell_is_among(cell, "inf infinity ")) {
        *out = negative ? -INFINITY : INFINITY;
        return CELL_GOOD;
    }

    char digits[LONGEST_NUMBER + 16];
    int count = 0, marks = 0, first_mark = 0, last_mark = 0, run = 0, first_run = 0, inner_run = 3;
    for (int mark;;) {
        for (run = 0; cell.size && scan_is_digit(*cell.text); run++, cell.size--)
            digits[count++] = *cell.text++;
        if (!(mark = cell_drop_mark(&cell))) break;
        if (!marks) first_mark = mark, first_run = run;
        /* Every mark but the last divides thousands, or lakhs. */
        else if (last_mark != first_mark || (inner_run = run) < 2 || run > 3) return CELL_INVALID;
        last_mark = mark, marks++;
    }
    int may_group = first_run >= 1 && first_run <= 3 && digits[0] != '0';
    int has_point = marks && (last_mark == '.' || last_mark == ',');
    if (marks > 1) has_point = has_point && last_mark != first_mark;
    else if (has_point && may_group && run == 3 && !cell.size) {
        if (last_mark == ',' && thousands == '?') return CELL_AMBIGUOUS;
        has_point = last_mark != thousands;
    }
    if (!count || (marks > has_point && !(may_group && (has_point ? inner_run : run) == 3)))
        return CELL_INVALID;
    if (cell_drop_start(&cell, "e") || cell_drop_start(&cell, "E")) {
        int exponent, sign = !cell_drop_start(&cell, "+") && cell_drop_minus(&cell) ? -1 : 1;
        if (!cell_drop_digits(&cell, 3, &exponent)) return CELL_INVALID;
        power += sign * exponent;
    }
    if (cell.size) return CELL_INVALID;
    /* With no point left in it, the text means the same to strtod in every locale. */
    snprintf(digits + count, 16, "e%d", power - has_point * run);
    *out = strtod(digits, NULL) * (negative ? -1 : 1);
    return isfinite(*out) ? CELL_GOOD : CELL_INVALID;
}

/* `thousands` is the mark that divides thousands in 1,234 or 1.234: ',' or '.', 0 for neither,
 * or '?' if that is not known. The shortest text of a double gives back that very double. */
MPIPS_INLINE int cell_number(Cell cell, int thousands, double *out) {
    static const double tens[] = {1e0,  1e1,  1e2,  1e3,  1e4,  1e5,  1e6,  1e7,  1e8,  1e9,
                                  1e10, 1e11, 1e12, 1e13, 1e14, 1e15, 1e16, 1e17, 1e18, 1e19};
    cell = cell_trimmed(cell);
    if (!cell.size) return CELL_EMPTY;
    int negative = cell.text[0] == '-';
    const uint8_t *p = cell.text + negative, *end = cell.text + cell.size;
    if (p == end || end - p > 20 || !scan_is_digit(*p)) return cell_any_number(cell, thousands, out);
    uint64_t digits = 0;
    for (; p < end && scan_is_digit(*p); p++) digits = digits * 10 + (*p - '0');
    if (p == end && cell.size < 19) {
        *out = (double)(negative ? -(int64_t)digits : (int64_t)digits);
        return CELL_GOOD;
    }
    if (p == end || *p != '.' || thousands == '.') return cell_any_number(cell, thousands, out);
    ptrdiff_t decimals = end - ++p;
    for (; p < end && scan_is_digit(*p); p++) digits = digits * 10 + (*p - '0');
    if (p < end) return cell_any_number(cell, thousands, out);
    double value = digits >> 53 ? (double)((long double)digits / tens[decimals])
                                : (double)(int64_t)digits / tens[decimals];
    *out = negative ? -value : value;
    return CELL_GOOD;
}

/* Drops a time such as 14:05 or 2:05:09.5, whose hours have at `most` so many digits, and the blanks
 * after it; returns if there was one. The rest of it goes to `seconds`, to the microsecond. */
static int cell_drop_clock(Cell *cell, int most, int *hours, double *seconds) {
    int minute, second = 0, fraction = 0, places = 0, digit;
    if (!cell_drop_digits(cell, most, hours) || !cell_drop_start(cell, ":") ||
        cell_drop_digits(cell, 2, &minute) != 2 ||
        (cell_drop_start(cell, ":") && cell_drop_digits(cell, 2, &second) != 2))
        return 0;
    if (cell_drop_start(cell, "."))
        for (places = cell_drop_digits(cell, 6, &fraction); cell_drop_digits(cell, 1, &digit);) {}
    for (; places < 6; places++) fraction *= 10;
    *cell = cell_trimmed(*cell);
    *seconds = 60 * minute + second + fraction / 1e6;
    return minute <= 59 && second <= 60;
}

/* Adds to `seconds` a time such as 14:05, 2:05:09.5 PM or 14:05:09+01:00; returns if it was one. */
static int cell_add_time(Cell cell, double *seconds) {
    int hour, minute = 0;
    double rest;
    if (!cell_drop_clock(&cell, 2, &hour, &rest) || hour > 24) return 0;
    if (cell_is_among(cell, "am pm ")) {
        hour = hour % 12 + 12 * cell_is_among(cell, "pm ");
    } else if (cell_drop_start(&cell, "+") || cell_drop_start(&cell, "-")) {
        int ahead = cell.text[-1] == '+' ? 1 : -1, hours, minutes;
        if (cell_drop_digits(&cell, 2, &hours) != 2) return 0;
        cell_drop_start(&cell, ":");
        cell_drop_digits(&cell, 2, &minutes);
        if (cell.size) return 0;
        minute -= ahead * (60 * hours + minutes);
    } else if (cell.size && !cell_is_among(cell, "z utc ")) {
        return 0;
    }
    *seconds += 3600 * hour + 60 * minute + rest;
    return 1;
}

/* Drops an English month, whole or cut to three letters or more, and returns its number or 0. */
static int cell_drop_month(Cell *cell) {
    static const char *const months[] = {"january",   "february", "march",    "april",
                                         "may",       "june",     "july",     "august",
                                         "september", "october",  "november", "december"};
    for (int month = 0; month < 12; month++) {
        const char *name = months[month];
        int size = 0;
        while (size < cell->size && name[size] && name[size] == (cell->text[size] | 32)) size++;
        if (size < 3) continue;
        cell->text += size, cell->size -= size;
        return month + 1;
    }
    return 0;
}

static inline void cell_drop_date_marks(Cell *cell) {
    while (cell->size && memchr(" -/.,", *cell->text, 5)) cell->text++, cell->size--;
}

/* Drops a date such as 31 Jan 2024 or January 31, 2024; returns if there was one. */
static int cell_drop_named_date(Cell *cell, int *year, int *month, int *day) {
    Cell rest = *cell;
    int day_first = cell_drop_digits(&rest, 2, day);
    if (day_first) cell_drop_date_marks(&rest);
    if (!(*month = cell_drop_month(&rest))) return 0;
    cell_drop_date_marks(&rest);
    if (!day_first && !cell_drop_digits(&rest, 2, day)) return 0;
    cell_drop_date_marks(&rest);
    if (cell_drop_digits(&rest, 4, year) != 4) return 0;
    *cell = rest;
    return 1;
}

/* Drops a date such as 2024-01-31 or 31/01/2024, and returns its state. */
static int cell_drop_numbered_date(Cell *cell, int order, int *year, int *month, int *day) {
    int first_size = cell_drop_digits(cell, 4, year);
    if (!first_size || !cell->size || !memchr("-/.", *cell->text, 3)) return CELL_INVALID;
    const char mark[] = {*cell->text, 0};
    cell_drop_start(cell, mark);
    if (!cell_drop_digits(cell, 2, month) || !cell_drop_start(cell, mark)) return CELL_INVALID;
    int last_size = cell_drop_digits(cell, 4, day);
    if (first_size > 2 || last_size != 4)
        return first_size == 4 && last_size <= 2 ? CELL_GOOD : CELL_INVALID;
    int first = *year, second = *month;
    int day_first = *mark == '.' || order == 'd' || (order == '?' && first > 12);
    *year = *day, *day = day_first ? first : second, *month = day_first ? second : first;
    int unsure = order == '?' && !day_first && second <= 12 && first != second;
    return unsure ? CELL_AMBIGUOUS : CELL_GOOD;
}

/* Reads a date as seconds since 1970. `order` says how to read 01/02/2024: 'd' with the day first,
 * 'm' with the month first, or '?' if that is not known. */
static int cell_date(Cell cell, int order, double *out) {
    cell = cell_trimmed(cell);
    if (!cell.size || (!scan_is_digit(cell.text[0]) && cell_is_among(cell, CELL_NO_NUMBER)))
        return CELL_EMPTY;
    int year, month, day, state = CELL_GOOD;
    if (!cell_drop_named_date(&cell, &year, &month, &day))
        state = cell_drop_numbered_date(&cell, order, &year, &month, &day);
    if (state == CELL_INVALID) return state;
    if (month < 1 || month > 12 || day < 1 || day > 31) return CELL_INVALID;
    /* Years start in March here, so that a leap day is the last of its year. */
    int years = year - (month < 3), months = (month + 9) % 12;
    int days = 365 * years + years / 4 - years / 100 + years / 400 + (153 * months + 2) / 5 + day;
    *out = 86400.0 * (days - 719469);
    if (cell.size && !((cell_drop_start(&cell, "T") || cell_drop_start(&cell, " ")) &&
                       cell_add_time(cell, out)))
        return CELL_INVALID;
    return state;
}

#endif
