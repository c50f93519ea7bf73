/* Arithmetic on unpacked elements of any type. Small floats are derived from their bit fields. */
#pragma once

#include "codec/format/dtype.h"

/* Fixed by the specification, from the QLoRA paper. */
extern const float nf4_levels[16];

/* For floats of up to 64 bits. Encoding rounds to nearest, ties to even; a type without infinities
 * overflows to NaN if it has one, and to its largest value otherwise. */
double float_decode(const struct dtype *type, uint64_t code);
uint64_t float_encode(const struct dtype *type, double value);
double float_largest(const struct dtype *type);
/* Whether `value` is encoded without overflow, and as a NaN or an infinity if it is one. */
bool float_holds(const struct dtype *type, double value);

/* For integers of up to 32 bits. */
int64_t integer_at(const struct dtype *type, const void *elements, size_t position);

/* From floats of up to 32 bits, exactly. */
void widen_to_float32(const struct dtype *type, const void *in, size_t count, float *out);
/* To any type. Integers round to nearest and saturate. */
void convert_from_float32(const struct dtype *type, const float *in, size_t count, void *out);
/* To floats that convert_from_float32() takes to a narrower float as if in one rounding. */
void shorten_doubles(const double *in, size_t count, const struct dtype *to, float *out);
/* From one type of float to another, with one rounding. */
void convert_floats(const struct dtype *from, const void *in, size_t count, const struct dtype *to,
                    void *out);
/* sum += term, rounded to the type. Integers wrap around; booleans are or-ed. */
void add_elements(const struct dtype *type, void *sum, const void *term, size_t count);
