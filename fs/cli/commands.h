/* The commands of `hurray`. */
#pragma once

#include "fs/system/settings.h"

/* What the flags of all commands set. */
struct arguments {
    char **operands;
    int count;
    struct location_options location;
    const char *output, *listen, *store, *client_ca, *metrics, *layout;
    const char *dtype, *quantize, *shard, *atol, *rtol;
    struct bytes only, except; /* const char * */
    bool help, json, stream, group, no_checksums, insecure, parallel, check, histogram;
    uint64_t zstd_level, store_limit, transcode_limit, rdma_limit, max_connections, max_held;
    uint64_t file_limit; /* How many may be open. */
    const char *subject; /* What a failure is about. A command may change it. */
    bool answer_is_no;   /* The command has worked, and still exits with 1. */
};

/* Each returns 0, or -1 with `err` set. EINVAL stands for a mistake in the command line. */
int command_ls(struct arguments *arguments, struct error *err);
int command_verify(struct arguments *arguments, struct error *err);
int command_stats(struct arguments *arguments, struct error *err);
int command_show(struct arguments *arguments, struct error *err);
int command_diff(struct arguments *arguments, struct error *err);
int command_pack(struct arguments *arguments, struct error *err);
int command_cache(struct arguments *arguments, struct error *err);
int command_cache_fetch(struct arguments *arguments, struct error *err);
int command_cache_prune(struct arguments *arguments, struct error *err);
int command_serve(struct arguments *arguments, struct error *err);
int command_get(struct arguments *arguments, struct error *err);
int command_put(struct arguments *arguments, struct error *err);
int command_rm(struct arguments *arguments, struct error *err);
