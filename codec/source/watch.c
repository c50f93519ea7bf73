#include "codec/source/watch.h"

#include <sys/inotify.h>

#include "codec/base/hash.h"
#include "codec/base/io.h"

#define EVENTS (IN_MODIFY | IN_ATTRIB | IN_MOVE_SELF | IN_OPEN | IN_CLOSE_WRITE)

struct watch {
    struct map_entry entry; /* The key is inotify's number, which is one for each inode. */
    unsigned users;
    struct event_counts counts;
    bool after_attributes; /* The latest event was about attributes. */
};

static struct {
    pthread_mutex_t mutex;
    int events; /* Open while there are watches. */
    struct map watches;
    uint64_t gaps;
} all = {.mutex = PTHREAD_MUTEX_INITIALIZER, .events = -1};

static void close_if_idle(void)
{
    if (all.watches.count || all.events < 0)
        return;
    close(take_fd(&all.events));
    map_free(&all.watches, NULL);
}

static struct watch *add_watch(int number)
{
    struct watch *watch = allocate_zeroed(1, sizeof *watch);
    struct error ignored;
    if (watch)
        watch->entry.key = (uint64_t)number;
    if (watch && map_add(&all.watches, &watch->entry, &ignored) == 0)
        return watch;
    inotify_rm_watch(all.events, number);
    free(watch);
    return NULL;
}

struct watch *watch_begin(int fd)
{
    LOCK(&all.mutex);
    if (all.events < 0)
        all.events = inotify_init1(IN_NONBLOCK | IN_CLOEXEC);
    int number = inotify_add_watch(all.events, path_of_fd(fd).text, EVENTS);
    struct watch *watch = number < 0 ? NULL : map_find(&all.watches, (uint64_t)number);
    if (!watch && number >= 0)
        watch = add_watch(number);
    if (watch)
        watch->users++;
    close_if_idle();
    return watch;
}

void watch_end(struct watch *watch)
{
    LOCK(&all.mutex);
    if (--watch->users)
        return;
    inotify_rm_watch(all.events, (int)watch->entry.key);
    map_remove(&all.watches, &watch->entry);
    free(watch);
    close_if_idle();
}

/* Writing through a mapping makes no event of its own. It shows as a writer who closes the file
 * without having set its attributes just before, as `touch` does. */
static void count_event(const struct inotify_event *event)
{
    struct watch *watch = map_find(&all.watches, (uint64_t)event->wd);
    all.gaps += (event->mask & IN_Q_OVERFLOW) != 0;
    if (!watch)
        return;
    watch->counts.writes += (event->mask & IN_MODIFY) != 0;
    watch->counts.writers += event->mask & IN_CLOSE_WRITE && !watch->after_attributes;
    watch->after_attributes = event->mask & (IN_ATTRIB | IN_MOVE_SELF);
    watch->counts.attributes += watch->after_attributes;
}

static void count_events(void)
{
    struct inotify_event event; /* One on a file has no name after it. */
    while (read(all.events, &event, sizeof event) > 0)
        count_event(&event);
}

struct event_counts watch_read(struct watch *watch)
{
    LOCK(&all.mutex);
    count_events();
    watch->counts.gaps = all.gaps;
    return watch->counts;
}

void watch_catch_up(void)
{
    LOCK(&all.mutex);
    if (all.events >= 0)
        count_events();
}
