#include "fs/system/service.h"

#include <malloc.h>
#include <stdarg.h>
#include <stdio.h>
#include <sys/capability.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/un.h>
#include <syslog.h>

#include "codec/base/text.h"

DEFINE_AUTO(cap_free)

/* The variable is inherited by processes whose standard error is something else. */
static bool writes_to_journal(void)
{
    const char *named = secure_getenv("JOURNAL_STREAM");
    struct short_text own;
    struct stat status;
    if (!named || fstat(STDERR_FILENO, &status) != 0)
        return false;
    snprintf(own.text, sizeof own.text, "%ju:%ju", (uintmax_t)status.st_dev,
             (uintmax_t)status.st_ino);
    return strcmp(named, own.text) == 0;
}

void service_log(int priority, const char *format, ...)
{
    char raw[2048];
    char line[sizeof raw];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(raw, sizeof raw, format, arguments);
    va_end(arguments);
    text_printable(line, sizeof line, span_of(raw));
    syslog(LOG_DAEMON | priority, "%s", line);
    if (!writes_to_journal()) /* That would get it twice. */
        fprintf(stderr, "%s: %s\n", program_invocation_short_name, line);
}

void service_log_omission(void *context, const struct error *why)
{
    (void)context;
    service_log(LOG_WARNING, "left out: %s", why->text);
}

void service_notify_ready(void)
{
    const char *path = secure_getenv("NOTIFY_SOCKET");
    struct sockaddr_un address = {.sun_family = AF_UNIX};
    char message[64];
    if (!path || !*path || strlen(path) >= sizeof address.sun_path)
        return;
    memcpy(address.sun_path, path, strlen(path));
    if (*path == '@')
        address.sun_path[0] = '\0';
    int size = snprintf(message, sizeof message, "READY=1\nMAINPID=%d\n", getpid());
    AUTO(close) int fd = socket(AF_UNIX, SOCK_DGRAM | SOCK_CLOEXEC, 0);
    if (fd >= 0)
        sendto(fd, message, (size_t)size, MSG_NOSIGNAL, (struct sockaddr *)&address,
               (socklen_t)(offsetof(struct sockaddr_un, sun_path) + strlen(path)));
}

uint64_t service_raise_file_limit(void)
{
    struct rlimit limit = {0};
    getrlimit(RLIMIT_NOFILE, &limit);
    rlim_t before = limit.rlim_cur;
    limit.rlim_cur = limit.rlim_max;
    return setrlimit(RLIMIT_NOFILE, &limit) == 0 ? limit.rlim_cur : before;
}

void service_tune_memory(void)
{
    malloc_trim(0);
    mallopt(M_MMAP_THRESHOLD, 16 << 20);
    mallopt(M_TRIM_THRESHOLD, 32 << 20);
}

static bool is_needed(cap_value_t capability)
{
    return capability == CAP_SYS_ADMIN || capability == CAP_DAC_READ_SEARCH ||
           capability == CAP_LEASE;
}

int service_drop_privileges(struct error *err)
{
    AUTO(cap_free) cap_t capabilities = cap_get_proc();
    if (!capabilities)
        return fail_errno(err, "cannot read our capabilities");
    for (cap_value_t capability = 0; prctl(PR_CAPBSET_READ, capability, 0, 0, 0) >= 0;
         capability++) {
        if (is_needed(capability))
            continue;
        /* An ordinary user keeps the bounding set, since fusermount3 is setuid and needs it. */
        if (geteuid() == 0)
            prctl(PR_CAPBSET_DROP, capability, 0, 0, 0);
        cap_set_flag(capabilities, CAP_EFFECTIVE, 1, &capability, CAP_CLEAR);
        cap_set_flag(capabilities, CAP_PERMITTED, 1, &capability, CAP_CLEAR);
        cap_set_flag(capabilities, CAP_INHERITABLE, 1, &capability, CAP_CLEAR);
    }
    if (cap_set_proc(capabilities) != 0 ||
        (geteuid() == 0 && prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) != 0))
        return fail_errno(err, "cannot drop privileges");
    return 0;
}
