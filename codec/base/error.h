/* The one error convention: a function that can fail takes a caller-owned `struct error` last,
 * and returns 0, or -1 after filling it in. Callers add context on the way out. */
#pragma once

#include <errno.h>

/* The error of bytes that do not match their checksum. */
#define EDAMAGED EUCLEAN

/* Its kind is an errno value. These mean the same in every layer, and callers act on them:
 *
 *     EINVAL     The user has asked for something senseless.
 *     EBADMSG    The data breaks a rule.
 *     EDAMAGED   The data does not match its checksum.
 *     ESTALE     The source has changed since it was opened.
 *     ENOENT     There is no such file, item or key.
 *     EINTR      The work is no longer wanted; see wait.h.
 *     ETIMEDOUT  A peer has been silent for too long.
 *
 * A function that gives a meaning to any other says so. */
struct error {
    int code;
    char text[1024]; /* One line, safe to print: control characters are escaped. */
};

#define PRINTF_LIKE(position) __attribute__((format(printf, position, (position) + 1)))

/* The code may be 0, for a notice that is no failure. */
PRINTF_LIKE(3) void error_set(struct error *err, int code, const char *format, ...);
/* Takes the code from errno and appends its description. The system's EINVAL is no mistake of the
 * user's, and becomes EIO. */
PRINTF_LIKE(2) void error_set_errno(struct error *err, const char *format, ...);
/* Turns "text" into "context: text". */
PRINTF_LIKE(2) void error_prefix(struct error *err, const char *format, ...);

/* Each of these is an expression worth -1, for `return fail(...)`. */
#define fail(err, code, ...) (error_set(err, code, __VA_ARGS__), -1)
#define fail_invalid(err, ...) fail(err, EBADMSG, __VA_ARGS__)
#define fail_memory(err) fail(err, ENOMEM, "out of memory")
#define fail_errno(err, ...) (error_set_errno(err, __VA_ARGS__), -1)
#define fail_within(err, ...) (error_prefix(err, __VA_ARGS__), -1)

/* Passes a failure on. */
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
