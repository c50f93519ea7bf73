#include "codec/inspect/notation.h"

#include <math.h>
#include <stdio.h>

#include "codec/base/text.h"
#include "codec/values/numbers.h"

enum { PRECISION = 8 };

/* A magnitude: its first digit stands for 10 to the `exponent`. Only zero ends in a 0. */
struct decimal {
    char digits[24];
    int count, exponent;
};

static int larger(int a, int b)
{
    return a > b ? a : b;
}

static const struct dtype *float_type(const struct dtype *type)
{
    unsigned bits = type->kind == KIND_COMPLEX ? type->bits / 2 : type->bits;
    return type->tag == DTYPE_FLOAT16 ? type
                                      : dtype_by_tag(bits > 32 ? DTYPE_FLOAT64 : DTYPE_FLOAT32);
}

static double round_to(const struct dtype *type, double x)
{
    return type->bits == 64 ? x : float_decode(type, float_encode(type, x));
}

/* `units` times 10 to the `power`. */
static struct decimal decimal_of(uint64_t units, int power)
{
    struct decimal decimal;
    decimal.count = snprintf(decimal.digits, sizeof decimal.digits, "%" PRIu64, units);
    decimal.exponent = units ? power + decimal.count - 1 : 0;
    while (decimal.count > 1 && decimal.digits[decimal.count - 1] == '0')
        decimal.count--;
    return decimal;
}

/* Rounds |x| to so many significant digits, at most 17. */
static uint64_t round_digits(double x, int count, int *power)
{
    struct short_text text;
    uint64_t units = 0;
    const char *at = text.text;
    snprintf(text.text, sizeof text.text, "%.*e", count - 1, fabs(x));
    for (; *at != 'e'; at++)
        units = *at == '.' ? units : 10 * units + (uint64_t)(*at - '0');
    *power = (int)strtol(at + 1, NULL, 10) - (count - 1);
    return units;
}

static double read_back(const struct dtype *type, uint64_t units, int power)
{
    struct short_text text;
    snprintf(text.text, sizeof text.text, "%" PRIu64 "e%d", units, power);
    return type->bits == 32 ? (double)strtof(text.text, NULL)
                            : round_to(type, strtod(text.text, NULL));
}

/* The fewest digits, but at least `least`, that give `x` back. At a power of two the floats below
 * are closer than those above, so the nearest digits may miss where the next ones hit. */
static struct decimal shortest(const struct dtype *type, double x, int least)
{
    for (int count = least, power;; count++) {
        uint64_t units = round_digits(x, count, &power);
        double back = read_back(type, units, power);
        if (back == fabs(x) || count >= 17)
            return decimal_of(units, power);
        if (back < fabs(x) && read_back(type, units + 1, power) == fabs(x))
            return decimal_of(units + 1, power);
    }
}

/* The same within the precision. No number of an array in positional notation is below 1e-4. */
static struct decimal digits_in(const struct column *column, double x, int least)
{
    struct decimal decimal = shortest(column->type, x, least);
    int most = 1 + PRECISION + (column->scientific ? 0 : decimal.exponent);
    int power;
    if (decimal.count <= most)
        return decimal;
    uint64_t units = round_digits(x, most, &power);
    return decimal_of(units, power);
}

/* Appends the digits for the powers of ten from `high` down to `low`. */
static void put_digits(const struct decimal *decimal, int high, int low, struct bytes *out)
{
    for (int i = decimal->exponent - high; i <= decimal->exponent - low; i++)
        bytes_fill(out, i >= 0 && i < decimal->count ? (uint8_t)decimal->digits[i] : '0', 1);
}

static int digits_after_point(const struct decimal *decimal, bool scientific)
{
    return larger(decimal->count - 1 - (scientific ? 0 : decimal->exponent), 0);
}

static const char *sign_of(double x, bool plus)
{
    return signbit(x) && !isnan(x) ? "-" : plus ? "+" : "";
}

/* From here on, a type's numbers are written with an exponent. */
static double cutoff(const struct dtype *type, double for_float64)
{
    return type->bits == 16 ? 1e3 : type->bits == 32 ? 1e6 : for_float64;
}

static void put_scalar_float(const struct dtype *type, double x, bool plus, int least_after,
                             struct bytes *out)
{
    bytes_printf(out, "%s%s", sign_of(x, plus), isnan(x) ? "nan" : isinf(x) ? "inf" : "");
    if (!isfinite(x))
        return;
    struct decimal decimal = shortest(type, x, 1);
    bool scientific = x != 0 && (fabs(x) < 1e-4 || fabs(x) >= cutoff(type, 1e16));
    int after = larger(digits_after_point(&decimal, scientific), scientific ? 0 : least_after);
    int unit = scientific ? decimal.exponent : 0;
    put_digits(&decimal, larger(decimal.exponent, unit), unit, out);
    bytes_fill(out, '.', after != 0);
    put_digits(&decimal, unit - 1, unit - after, out);
    if (scientific)
        bytes_printf(out, "e%+03d", decimal.exponent);
}

void notation_scalar(const struct dtype *type, struct number number, struct bytes *out)
{
    double real = (double)number.real;
    if (type->kind == KIND_BOOL) {
        bytes_printf(out, "%s", real != 0 ? "True" : "False");
    } else if (type->kind == KIND_FLOAT) {
        put_scalar_float(float_type(type), real, false, 1, out);
    } else if (type->kind != KIND_COMPLEX) {
        bytes_printf(out, "%.0Lf", number.real);
    } else {
        bool has_real = real != 0 || signbit(real);
        bytes_fill(out, '(', has_real);
        if (has_real)
            put_scalar_float(float_type(type), real, false, 0, out);
        put_scalar_float(float_type(type), (double)number.imaginary, has_real, 0, out);
        bytes_printf(out, "j%s", has_real ? ")" : "");
    }
}

static double part_at(const struct elements *shown, size_t position, bool imaginary)
{
    struct number number = number_at(shown, position);
    return (double)(imaginary ? number.imaginary : number.real);
}

static bool needs_exponents(const struct elements *shown, bool imaginary)
{
    const struct dtype *type = float_type(shown->type);
    double min = HUGE_VAL;
    double max = 0;
    for (size_t i = 0; i < shown->count; i++) {
        double x = fabs(part_at(shown, i, imaginary));
        min = isfinite(x) && x != 0 ? fmin(min, x) : min;
        max = isfinite(x) ? fmax(max, x) : max;
    }
    return max >= cutoff(type, 1e8) || min < round_to(type, 1e-4) ||
           round_to(type, max / min) > 1000;
}

/* How many characters `x` has before its point. */
static int width_before(const struct column *column, double x, const struct decimal *decimal)
{
    return (int)strlen(sign_of(x, column->plus)) + 1 +
           (column->scientific ? 0 : larger(decimal->exponent, 0));
}

/* How many characters every element has after its point. */
static int width_after(const struct column *column)
{
    return column->after + (column->scientific ? 2 + column->exponent : 0);
}

static struct column column_for(const struct elements *shown, bool imaginary)
{
    struct column column = {float_type(shown->type), needs_exponents(shown, imaginary), imaginary,
                            .exponent = 2};
    int longest_word = 0;
    for (size_t i = 0; i < shown->count; i++) {
        double x = part_at(shown, i, imaginary);
        if (!isfinite(x)) {
            longest_word = larger(longest_word, 3 + (int)strlen(sign_of(x, column.plus)));
            continue;
        }
        struct decimal decimal = digits_in(&column, x, 1);
        column.before = larger(column.before, width_before(&column, x, &decimal));
        column.after = larger(column.after, digits_after_point(&decimal, column.scientific));
        column.exponent = larger(column.exponent, abs(decimal.exponent) >= 100 ? 3 : 2);
    }
    column.before = larger(column.before, longest_word - 1 - width_after(&column));
    return column;
}

struct notation notation_for(const struct elements *shown)
{
    struct notation notation = {.type = shown->type};
    enum dtype_kind kind = shown->type->kind;
    if (kind == KIND_FLOAT || kind == KIND_COMPLEX)
        notation.real = column_for(shown, false);
    if (kind == KIND_COMPLEX)
        notation.imaginary = column_for(shown, true);
    for (size_t i = 0; (kind == KIND_SIGNED || kind == KIND_UNSIGNED) && i < shown->count; i++)
        notation.real.before =
            larger(notation.real.before, snprintf(NULL, 0, "%.0Lf", number_at(shown, i).real));
    return notation;
}

static void put_float(const struct column *column, double x, const char *suffix, struct bytes *out)
{
    const char *sign = sign_of(x, column->plus);
    if (!isfinite(x)) {
        bytes_printf(out, "%*s%s%s", column->before + width_after(column) - 2, sign,
                     isnan(x) ? "nan" : "inf", suffix);
        return;
    }
    /* With an exponent, all have as many digits, and those are the value's own, not zeros. */
    struct decimal decimal = digits_in(column, x, column->scientific ? 1 + column->after : 1);
    int after = column->scientific ? column->after : digits_after_point(&decimal, false);
    int unit = column->scientific ? decimal.exponent : 0;
    bytes_printf(out, "%*s%s", larger(column->before - width_before(column, x, &decimal), 0), "",
                 sign);
    put_digits(&decimal, larger(decimal.exponent, unit), unit, out);
    bytes_fill(out, '.', 1);
    put_digits(&decimal, unit - 1, unit - after, out);
    if (column->scientific)
        bytes_printf(out, "e%+0*d", column->exponent + 1, decimal.exponent);
    bytes_printf(out, "%s%*s", suffix, column->after - after, "");
}

void notation_element(const struct notation *notation, struct number number, struct bytes *out)
{
    enum dtype_kind kind = notation->type->kind;
    if (kind == KIND_BOOL)
        bytes_printf(out, "%s", number.real != 0 ? " True" : "False");
    else if (kind == KIND_SIGNED || kind == KIND_UNSIGNED)
        bytes_printf(out, "%*.0Lf", notation->real.before, number.real);
    else
        put_float(&notation->real, (double)number.real, "", out);
    if (kind == KIND_COMPLEX)
        put_float(&notation->imaginary, (double)number.imaginary, "j", out);
}
