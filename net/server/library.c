#include "net/server/library.h"

#include <fcntl.h>
#include <stdio.h>
#include <sys/stat.h>

#include "net/server/store.h"

enum { MAX_OPEN_VOLUMES = 256 };

static void offer_free(struct offer *offer)
{
    values_free(offer->values);
    volume_free(offer->volume);
    bytes_free(&offer->records);
    free(offer);
}

void offer_release(struct offer *offer)
{
    pthread_mutex_lock(&offer->library->mutex);
    bool last = --offer->references == 0;
    pthread_mutex_unlock(&offer->library->mutex);
    if (last)
        offer_free(offer);
}

/* Takes over `volume`, also on failure. */
static int offer_new(struct library *library, struct span id, struct volume *volume,
                     struct offer **out, struct error *err)
{
    AUTO(volume_free) struct volume *owned = volume;
    AUTO(offer_release) struct offer *offer = allocate_zeroed(1, sizeof *offer + id.size + 1);
    if (!offer)
        return fail_memory(err);
    offer->library = library;
    offer->references = 1;
    offer->volume = TAKE(owned);
    snprintf(offer->id, id.size + 1, "%.*s", SPAN_FORMAT(id));
    TRY(values_new(volume, &offer->values, err));
    *out = TAKE(offer);
    return 0;
}

static struct offer *find_open(struct library *library, struct span id,
                               const struct short_text *version)
{
    LOCK(&library->mutex);
    for (struct offer **link = &library->offers, *offer; (offer = *link); link = &offer->next)
        if (span_is(id, offer->id) && strcmp(version->text, offer->volume->version.text) == 0) {
            *link = offer->next;
            offer->next = library->offers;
            library->offers = offer;
            offer->references++;
            return offer;
        }
    return NULL;
}

/* The list holds a reference. The file's older version leaves it, or else the least used volume. */
static struct offer *remember(struct library *library, struct offer *offer)
{
    LOCK(&library->mutex);
    offer->references++;
    offer->next = library->offers;
    library->offers = offer;
    size_t count = 1;
    for (struct offer **link = &offer->next, *other; (other = *link); link = &other->next)
        if (++count > MAX_OPEN_VOLUMES || strcmp(other->id, offer->id) == 0) {
            *link = other->next;
            return other;
        }
    return NULL;
}

static int fail_unknown(struct error *err)
{
    return fail(err, ENOENT, "there is no such item");
}

/* The file that was actually reached is what gets checked, so no link or rename can slip past. */
static int locate_served(const struct library *library, struct span relative, int *out,
                         struct error *err)
{
    char path[PATH_MAX];
    char reached[PATH_MAX] = "";
    size_t root_size = strcmp(library->root, "/") == 0 ? 0 : strlen(library->root);
    if (memchr(relative.data, '\0', relative.size) ||
        path_format(path, err, "%s/%.*s", library->root, SPAN_FORMAT(relative)) ||
        strstr(path + root_size, "/."))
        return fail_unknown(err);
    AUTO(close) int fd = open(path, O_PATH | O_CLOEXEC);
    if (fd < 0 || readlink(path_of_fd(fd).text, reached, sizeof reached - 1) < 0 ||
        strncmp(reached, library->root, root_size) != 0 || reached[root_size] != '/')
        return fail_unknown(err);
    *out = take_fd(&fd);
    return 0;
}

/* Gives an O_PATH descriptor of a regular file. */
static int locate(const struct library *library, struct span id, int *fd, struct error *err)
{
    char path[PATH_MAX];
    struct stat status;
    if (library->is_directory && span_skip(&id, SERVED_PREFIX))
        TRY(locate_served(library, id, fd, err));
    else if (library->store && span_skip(&id, STORED_PREFIX))
        *fd = store_path(library->store, id, path, err)
                  ? -1
                  : open(path, O_PATH | O_NOFOLLOW | O_CLOEXEC);
    else if (!id.size && *library->root && !library->is_directory)
        *fd = open(library->root, O_PATH | O_CLOEXEC);

    if (*fd < 0 || fstat(*fd, &status) != 0)
        return fail_unknown(err);
    if (S_ISDIR(status.st_mode))
        return fail(err, EISDIR, "this is a directory");
    return S_ISREG(status.st_mode) ? 0 : fail_unknown(err);
}

int library_offer(struct library *library, struct span id, struct offer **out, struct error *err)
{
    AUTO(close) int located = -1;
    struct short_text version;
    if (library->fixed && !id.size) {
        LOCK(&library->mutex);
        (*out = library->fixed)->references++;
        return 0;
    }
    TRY(locate(library, id, &located, err));
    TRY(file_identity(located, &version, err));
    if ((*out = find_open(library, id, &version)))
        return 0;

    /* One at a time, or a thousand clients would each read the same large index. */
    LOCK(&library->opening);
    struct volume *volume;
    int fd;
    if ((*out = find_open(library, id, &version)))
        return 0;
    TRY(open_local(path_of_fd(located).text, &fd, err));
    TRY(volume_open_fd(fd, &library->options, &volume, err));
    TRY(offer_new(library, id, volume, out, err));
    AUTO(offer_release) struct offer *displaced = remember(library, *out);
    return 0;
}

static int offer_by_name(struct library *library, const char *prefix, struct span name,
                         struct offer **out, struct error *err)
{
    AUTO_BYTES struct bytes id = {0};
    bytes_put(&id, span_of(prefix));
    bytes_put(&id, name);
    TRY(bytes_check(&id, err));
    return library_offer(library, bytes_span(&id), out, err);
}

/* In a directory, a key is the path of a file, a slash, and the item's key in that file. */
static int find_served(struct library *library, struct span key, struct offer **out,
                       uint32_t *index, struct error *err)
{
    AUTO(offer_release) struct offer *offer = NULL;
    struct span rest = key;
    if (!library->is_directory)
        TRY(library_offer(library, span_of(""), &offer, err));
    while (!offer && rest.size) {
        struct span name = span_split(&rest, '/');
        if (offer_by_name(library, SERVED_PREFIX,
                          span_at(key.data, (size_t)(name.data - key.data) + name.size), &offer,
                          err) != 0 &&
            err->code != EISDIR)
            return err->code == EBADMSG ? fail(err, ENOENT, "that file is not a valid Hurray file")
                                        : -1;
    }
    if (!offer || !volume_find_key(offer->volume, rest, index))
        return fail_unknown(err);
    *out = TAKE(offer);
    return 0;
}

int library_find(struct library *library, struct span key, struct offer **offer, uint32_t *index,
                 struct error *err)
{
    if (find_served(library, key, offer, index, err) == 0)
        return 0;
    if (err->code != ENOENT || !library->store)
        return -1;
    *index = 0;
    TRY(offer_by_name(library, STORED_PREFIX, key, offer, err));
    return (*offer)->volume->count ? 0 : fail_unknown(err);
}

bool library_serves(struct library *library, struct span key)
{
    AUTO(offer_release) struct offer *offer = NULL;
    AUTO(close) int fd = -1;
    struct error ignored;
    uint32_t index;
    return find_served(library, key, &offer, &index, &ignored) == 0 ||
           (library->is_directory && locate_served(library, key, &fd, &ignored) == 0);
}

static int open_fixed(struct library *library, const char *location,
                      const struct location_options *options, struct error *err)
{
    struct volume *volume;
    uint64_t random = hash_seed();
    TRY(location_open(location, options, &volume, err));
    TRY(offer_new(library, span_of(""), volume, &library->fixed, err));
    if (volume->format == FORMAT_REMOTE)
        return fail(err, EINVAL, "this is a Level 3 server already; point the clients at it");
    return *volume->version.text
               ? 0
               : fingerprint(span_at(&random, sizeof random), &volume->version, err);
}

static int open_root(struct library *library, const char *location,
                     const struct location_options *options, struct error *err)
{
    AUTO(offer_release) struct offer *offer = NULL;
    char folder[PATH_MAX] = "";
    struct stat status;
    if (location_is_remote(location) || stat(location, &status) != 0 ||
        !(S_ISREG(status.st_mode) || S_ISDIR(status.st_mode)))
        return open_fixed(library, location, options, err);
    library->is_directory = S_ISDIR(status.st_mode);
    if (library->is_directory)
        return realpath(location, library->root) ? 0 : fail_errno(err, "cannot open");

    /* A link to the file stays a link, so that pointing it elsewhere publishes a new version. */
    if (*location != '/' && !getcwd(folder, sizeof folder))
        return fail_errno(err, "cannot find the working directory");
    TRY(path_format(library->root, err, "%s/%s", folder, location));
    return library_offer(library, span_of(""), &offer, err);
}

int library_open(const char *location, struct store *store, const struct location_options *options,
                 struct library **out, struct error *err)
{
    AUTO(library_close) struct library *library = NULL;
    NEW(library, 1, err);
    pthread_mutex_init(&library->mutex, NULL);
    pthread_mutex_init(&library->opening, NULL);
    library->store = store;
    library->options = options->open;
    if (location)
        TRY(open_root(library, location, options, err));
    *out = TAKE(library);
    return 0;
}

void library_close(struct library *library)
{
    if (!library)
        return;
    for (struct offer *offer = library->offers, *next; offer; offer = next) {
        next = offer->next;
        offer_free(offer);
    }
    if (library->fixed)
        offer_free(library->fixed);
    free(library);
}
