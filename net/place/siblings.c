#include "net/place/siblings.h"

#include "codec/cache/cached.h"
#include "codec/place/path.h"
#include "net/http/object.h"
#include "net/place/filler.h"
#include "net/place/summary.h"

struct sibling {
    char *path;
    struct http_object object;
};

struct siblings {
    struct place place;
    struct target *target;
    const char *location, *name; /* Borrowed: nothing is opened after siblings_read(). */
    struct source *summary;
    struct filler filler;

    pthread_mutex_t mutex;
    struct bytes opened; /* struct sibling */
};

static int siblings_list(struct place *place, const char *folder, struct place_listing *out,
                         struct error *err)
{
    (void)place, (void)folder, (void)out;
    return fail(err, EOPNOTSUPP, "the objects beside this one cannot be listed");
}

static bool share_opened(struct siblings *self, const char *path, struct opened *out)
{
    LOCK(&self->mutex);
    LIST_EACH(const struct sibling, sibling, &self->opened)
        if (strcmp(sibling->path, path) == 0) {
            *out = sibling->object.file;
            source_share(out->source);
            return true;
        }
    return false;
}

/* Takes over what the object holds. */
static int keep(struct siblings *self, const char *path, struct http_object *object,
                struct error *err)
{
    AUTO(free) char *copy = strdup(path);
    LOCK(&self->mutex);
    struct sibling *sibling = copy ? bytes_grow(&self->opened, sizeof *sibling) : NULL;
    if (!sibling)
        return fail_memory(err);
    summary_add(self->summary, object->file.source);
    *sibling = (struct sibling){TAKE(copy), *object};
    *object = OBJECT_NONE;
    return 0;
}

static int siblings_open(struct place *place, const char *path, struct opened *out,
                         struct error *err)
{
    struct siblings *self = (struct siblings *)place;
    AUTO_BYTES struct bytes beside = {0};
    AUTO_OBJECT struct http_object object = OBJECT_NONE;
    if (share_opened(self, path, out))
        return 0;
    if (strcmp(path, self->name) != 0)
        TRY(address_beside(self->location, path, &beside, err));
    TRY(object_open(self->target, beside.size ? (char *)beside.data : self->location,
                    &place->options, &object, err));
    TRY(keep(self, path, &object, err));
    share_opened(self, path, out);
    return 0;
}

static void siblings_close(struct place *place)
{
    struct siblings *self = (struct siblings *)place;
    filler_stop(&self->filler);
    LIST_EACH(struct sibling, sibling, &self->opened) {
        free(sibling->path);
        object_free(&sibling->object);
    }
    bytes_free(&self->opened);
    source_close(self->summary);
    target_close(self->target);
    free(self);
}

static const struct place_ops siblings_ops = {siblings_list, siblings_open, siblings_close};

/* An object without ranges was fetched whole when it was opened. */
static int walk(struct place *place, struct filler *filler, struct error *err)
{
    LIST_EACH(const struct sibling, sibling, &((struct siblings *)place)->opened) {
        struct source *source = sibling->object.file.source;
        if (!sibling->object.produce)
            TRY(filler_take(filler, (struct slice){source, 0, source->size}, err));
    }
    return 0;
}

int siblings_read(struct target *target, const char *location, const char *name,
                  struct opening *opening, struct error *err)
{
    struct siblings *self;
    NEW(self, 1, err);
    *self = (struct siblings){
        {&siblings_ops, 1, *opening->options, .concurrency = REMOTE_CONCURRENCY},
        target ? target_share(target) : NULL,
        location,
        name,
        .filler = {&self->place, .walk = walk},
    };
    pthread_mutex_init(&self->mutex, NULL);
    opening->place = &self->place;
    TRY(summary_new(&self->summary, err));
    TRY(place_read_file(&self->place, name, &opening->volume, err));
    summary_attach(self->summary, opening->volume);
    LIST_EACH(const struct sibling, sibling, &self->opened) {
        TRY(object_remember(&sibling->object, &opening->options->cache, err));
        if (!sibling->object.produce)
            cached_use_blocks(sibling->object.file.source);
    }
    return filler_run(&self->filler, err);
}
