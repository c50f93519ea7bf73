/* hf://[TYPE/]ORG/NAME[@REVISION][/PATH], spelled as huggingface_hub spells it. */
#pragma once

#include "codec/base/io.h"

enum { HUB_NAME_ROOM = 256 };

struct hub_address {
    const char *type;               /* "models", "datasets", "spaces" or "kernels". */
    char repository[HUB_NAME_ROOM]; /* ORG/NAME, or one of the old names without an ORG. */
    char revision[HUB_NAME_ROOM];   /* Unescaped; "main" if there was none. */
    char path[PATH_MAX];            /* Without a slash at either end, and perhaps empty. */
};

/* Its errors quote nothing of the address. */
int hub_address_parse(const char *location, struct hub_address *out, struct error *err);
bool hub_address_is_valid(const char *location);
/* Whether this can be the name of a repository, and so needs no escapes. */
bool is_hub_repository(struct span name);
