/* The one error convention: a function that can fail takes a caller-owned `struct error` last,
 * and returns 0, or -1 after filling it in. Callers add context on the way out. */
#pragma once

#include <errno.h>

struct error {
    int code;        /* An errno value. EBADMSG means that the data breaks a rule. */
    char text[1024]; /* One line, safe to print: control characters are escaped. */
};

#define PRINTF_LIKE(position) __attribute__((format(printf, position, (position) + 1)))

PRINTF_LIKE(3) void error_set(struct error *err, int code, const char *format, ...);
/* Takes the code from errno and appends its description. */
PRINTF_LIKE(2) void error_set_errno(struct error *err, const char *format, ...);
/* Turns "text" into "context: text". */
PRINTF_LIKE(2) void error_prefix(struct error *err, const char *format, ...);

/* Each of these is an expression worth -1, for `return fail(...)`. */
#define fail(err, code, ...) (error_set(err, code, __VA_ARGS__), -1)
#define fail_invalid(err, ...) fail(err, EBADMSG, __VA_ARGS__)
#define fail_memory(err) fail(err, ENOMEM, "out of memory")
#define fail_errno(err, ...) (error_set_errno(err, __VA_ARGS__), -1)
#define fail_within(err, ...) (error_prefix(err, __VA_ARGS__), -1)

#define TRY(call)                                                                                  \
    do {                                                                                           \
        if ((call) != 0)                                                                           \
            return -1;                                                                             \
    } while (0)

/* States a rule that input must keep, and the message for input that breaks it. */
#define REQUIRE(rule, err, ...)                                                                    \
    do {                                                                                           \
        if (!(rule))                                                                               \
            return fail_invalid(err, __VA_ARGS__);                                                 \
    } while (0)
