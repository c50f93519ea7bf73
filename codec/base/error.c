#include "codec/base/error.h"

#include <stdarg.h>
#include <stdio.h>
#include <string.h>

#include "codec/base/text.h"

/* A long subject, such as a name from a file, is cut so that the reason after it still fits. */
__attribute__((format(printf, 3, 0))) static void compose(struct error *err, const char *reason,
                                                          const char *format, va_list arguments)
{
    char subject[sizeof err->text];
    char line[sizeof err->text * 2];
    vsnprintf(subject, sizeof subject, format, arguments);
    if (reason)
        snprintf(line, sizeof line, "%.300s: %s", subject, reason);
    text_printable(err->text, sizeof err->text, span_of(reason ? line : subject));
}

void error_set(struct error *err, int code, const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    compose(err, NULL, format, arguments);
    va_end(arguments);
    err->code = code;
}

void error_set_errno(struct error *err, const char *format, ...)
{
    char description[128];
    va_list arguments;
    int cause = errno ? errno : EIO;
    va_start(arguments, format);
    compose(err, strerror_r(cause, description, sizeof description), format, arguments);
    va_end(arguments);
    err->code = cause == EINVAL ? EIO : cause;
}

void error_prefix(struct error *err, const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    compose(err, err->text, format, arguments);
    va_end(arguments);
}
