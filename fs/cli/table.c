#include "fs/cli/table.h"

#include "net/wire/endpoint.h"

enum {
    LS = 1 << 0,
    VERIFY = 1 << 1,
    PACK = 1 << 2,
    SERVE = 1 << 3,
    GET = 1 << 4,
    PUT = 1 << 5,
    RM = 1 << 6,
    CACHE = 1 << 7,
    FETCH = 1 << 8,
    PRUNE = 1 << 9,
    STATS = 1 << 10,
    SHOW = 1 << 11,
    DIFF = 1 << 12,
    VIEWERS = LS | STATS | SHOW | DIFF,
    /* They take any source; `serve` takes no server. */
    READERS = VIEWERS | VERIFY | PACK | PUT | FETCH,
    CLIENTS = READERS | GET | RM,
};

const struct command commands[] = {
    {"ls", LS, command_ls, "SOURCE", 1, 1, .reads_source = true,
     .summary = "list the tensors of a source",
     .description = "Prints the tree of SOURCE, with each tensor's type, shape, layout and size.",
     .examples = "hurray ls model.gguf\n"
                 "hurray ls hf://openai-community/gpt2 --json"},
    {"verify", VERIFY, command_verify, "SOURCE", 1, 1, .reads_source = true,
     .summary = "check structure and buffer contents",
     .description = "Checks the structure and the buffer contents of SOURCE, reads every byte, and "
                    "prints a line for each faulty item. A remote source is read from its server, "
                    "whatever the cache holds.",
     .examples = "hurray verify model.hry"},
    {"stats", STATS, command_stats, "SOURCE [GLOB]", 1, 2, .reads_source = true,
     .summary = "sum up each tensor's values, and find NaNs",
     .description =
         "Prints the minimum, maximum, mean and standard deviation of each tensor's finite values, "
         "and counts its zeros, NaNs and infinities. GLOB chooses tensors by name. Quantized, "
         "sparse and sharded tensors count as the values that they stand for.",
     .examples = "hurray stats checkpoint.pt --check\n"
                 "hurray stats model.gguf 'blk.0.*' --histogram"},
    {"show", SHOW, command_show, "SOURCE NAME[SLICE]", 1, 2, .reads_source = true,
     .summary = "print a tensor's values",
     .description =
         "Prints the values of a tensor, or of a slice of it, as NumPy would, and reads only what "
         "it prints. SLICE is written as in NumPy. The only tensor of a source needs no NAME.",
     .examples = "hurray show model.safetensors 'wte.weight[0, :8]'\n"
                 "hurray show logits.npy '[..., -1]' --json"},
    {"diff", DIFF, command_diff, "A B", 2, 2, "two sources, A and B", .reads_source = true,
     .compares = true, .summary = "compare the tensors of two sources",
     .description =
         "Lists the tensors that were added, removed or changed from source A to source B, with "
         "the largest difference. It compares names, shapes and values, whatever the formats, "
         "types and layouts. Values are the same if |a - b| <= atol + rtol * |b|, or if both are "
         "NaN.\n"
         "Exits with 0 if the sources are the same, 1 if they differ, and 2 on trouble.",
     .examples = "hurray diff step-100.pt step-200.pt\n"
                 "hurray diff ~/models/gpt2 int8.hry --atol 0.05"},
    {"pack", PACK, command_pack, "SOURCE... -o OUT", 1, INT_MAX, .reads_source = true,
     .summary = "write sources as one Hurray container",
     .description =
         "Writes one container, with every tensor on a page, from any sources or from a copy of a "
         "mounted tree. A folder keeps all but its hidden files. The output has checksums of its "
         "data, and appears whole or not at all.\n"
         "Tensors can be cast, quantized and sharded on the way.",
     .examples = "hurray pack ~/models/gpt2 -o gpt2.hry --exclude '*.onnx'\n"
                 "hurray pack ~/models/gpt2 -o int8.hry --quantize int8 --except 'wte.*'\n"
                 "hurray pack checkpoint.pt --zstd -o s3://models/checkpoint.hry.zst"},
    {"serve", SERVE, command_serve, "[SOURCE]", 0, 1, "at most one SOURCE", .reads_source = true,
     .summary = "serve a file, a model or a directory",
     .description =
         "Serves SOURCE, a store, or both, over Hurray's Level 3 protocol. SOURCE cannot be "
         "another such server.\n"
         "An address beyond loopback needs --psk-file, --client-ca or --insecure. Without those, "
         "other users of this machine get what they could read themselves, and cannot write.",
     .examples = "hurray serve ~/models\n"
                 "hurray serve --store store --listen hurrays://0.0.0.0 --psk-file key.txt"},
    {"get", GET, command_get, "URL KEY -o OUT", 2, 2, .summary = "save one item from a server",
     .description = "Saves the item KEY of the Level 3 server at URL as a stream, or a stored "
                    "folder as a container.",
     .examples = "hurray get hurray://127.0.0.1 wte.weight -o wte.hry"},
    {"put", PUT, command_put, "URL KEY SOURCE", 3, 3, .reads_source = true,
     .summary = "store a source on a server",
     .description =
         "Stores SOURCE under KEY on the Level 3 server at URL, atomically. A stream's one item "
         "goes by itself, and so does a plain tensor that is the only one of its file or is named "
         "KEY. Anything else becomes a folder, with its names, metadata and files.",
     .examples = "hurray put hurray://127.0.0.1 gpt2 ~/models/gpt2"},
    {"rm", RM, command_rm, "URL KEY", 2, 2, .summary = "remove what a server has stored",
     .description = "Removes what the Level 3 server at URL has stored under KEY.",
     .examples = "hurray rm hurray://127.0.0.1 gpt2"},
    {"cache", CACHE, command_cache, "", 0, 0, "nothing, 'fetch URL...' or 'prune'",
     .summary = "list what the disk cache holds",
     .description = "Lists the disk cache, which all of your mounts and commands share: each "
                    "source, how much of it is there, and when it was last used.",
     .examples = "hurray cache\n"
                 "hurray cache --json --cache-dir /var/cache"},
    {"cache fetch", FETCH, command_cache_fetch, "URL...", 1, INT_MAX,
     .summary = "put remote sources in the cache whole",
     .description = "Downloads what the cache lacks of each remote source, so that it can be "
                    "mounted with -o offline. URL is any address that mount.hurray takes.",
     .examples = "hurray cache fetch s3://models/bert/\n"
                 "hurray cache fetch hf://openai-community/gpt2 --exclude 'onnx/*'"},
    {"cache prune", PRUNE, command_cache_prune, "", 0, 0, "no operand",
     .summary = "free the cached data that is not in use",
     .description = "Removes everything from the disk cache that no mount or command is using.",
     .examples = "hurray cache prune"},
    {0},
};

const struct command *command_named(const char *word)
{
    for (const struct command *command = commands; word && command->name; command++)
        if (strcmp(command->name, word) == 0 && !strchr(word, ' '))
            return command;
    return NULL;
}

bool command_is_within(const struct command *inner, const struct command *outer)
{
    struct span name = span_of(inner->name);
    return span_skip(&name, outer->name) && span_skip(&name, " ");
}

const struct command *command_within(const struct command *outer, const char *word)
{
    for (const struct command *inner = commands; word && inner->name; inner++)
        if (command_is_within(inner, outer) && strcmp(strchr(inner->name, ' ') + 1, word) == 0)
            return inner;
    return NULL;
}

static const struct flag shared_flags[] = {
    {{.name = "permissive"},
     VIEWERS | SERVE | FETCH,
     NULL,
     "take what is left of a damaged source"},
    {{.name = "max_depth"}, READERS | SERVE, "N", "let composites nest this deep (64)"},
    {{.name = "cache_dir"},
     READERS | SERVE | CACHE | PRUNE,
     "DIR",
     "where the cache is (~/.cache)"},
    {{.name = "cache_size"},
     READERS | SERVE | CACHE,
     "SIZE",
     "the cache's limit (at most 64G by default)"},
    {{.name = "offline"},
     VIEWERS | PACK | SERVE,
     NULL,
     "use what is wholly cached, and ask no server"},
    {{.name = "timeout"}, CLIENTS | SERVE, "SECONDS", "how long to wait for a silent server (30)"},
    {{.name = "keys"}, READERS, "FILE", "the items to take from a server without a listing"},
    {{.name = "ca"}, CLIENTS, "FILE", "who vouches for the server, in PEM"},
    {{.name = "ca"}, SERVE, "FILE", "who vouches for a remote SOURCE, in PEM"},
    {{.name = "cert"}, CLIENTS, "FILE", "the client's certificate, in PEM"},
    {{.name = "cert"}, SERVE, "FILE", "this server's certificate, in PEM"},
    {{.name = "key"}, CLIENTS | SERVE, "FILE", "the private key of that certificate"},
    {{.name = "psk_file"}, CLIENTS | SERVE, "FILE", "a key that both ends of hurrays:// share"},
    {{.name = "token_file"}, READERS | SERVE, "FILE", "a bearer token for HTTP"},
    {{.name = "rdma"},
     READERS | GET | SERVE,
     "PROVIDER",
     "move data by RDMA: verbs, efa, tcp or shm"},
    {{.name = "insecure"}, READERS | GET, NULL, "let RDMA bypass the encryption of hurrays://"},
};

bool flag_is_shared(const struct flag *flag)
{
    const struct setting *setting = &flag->setting;
    return !setting->flag && !setting->text && !setting->list && !setting->number;
}

static void add_flags(const struct command *command, const struct flag *flags, size_t count,
                      struct flags *out)
{
    for (size_t i = 0; i < count; i++)
        if (flags[i].commands & command->bit)
            out->all[out->count++] = flags[i];
}

void command_flags(const struct command *command, struct arguments *a, struct flags *out)
{
    /* clang-format off */
    const struct flag own[] = {
        {{"json", .flag = &a->json}, LS, NULL, "print each item's sidecar on a line"},
        {{"json", .flag = &a->json}, STATS, NULL, "print each tensor as a line of JSON"},
        {{"json", .flag = &a->json}, SHOW, NULL, "print all the chosen values, as JSON"},
        {{"json", .flag = &a->json}, DIFF, NULL, "print each tensor that differs as a line of JSON"},
        {{"check", .flag = &a->check}, STATS, NULL, "exit with 1 if any value is not finite"},
        {{"histogram", .flag = &a->histogram}, STATS, NULL, "draw one for each tensor"},
        {{"atol", .text = &a->atol}, DIFF, "X", "the absolute tolerance (0)"},
        {{"rtol", .text = &a->rtol}, DIFF, "X", "the tolerance relative to B's value (0)"},
        {{"json", .flag = &a->json}, CACHE, NULL, "print each source as a line of JSON"},
        {{"output", .text = &a->output, .letter = 'o'},
         PACK, "OUT", "a file, - for standard output, or s3://BUCKET/KEY"},
        {{"output", .text = &a->output, .letter = 'o'},
         GET, "OUT", "a file, or - for standard output"},
        {{"stream", .flag = &a->stream},
         PACK, NULL, "write a stream, without names, metadata or files"},
        {{"zstd", .number = &a->zstd_level, .lowest = 1, .highest = 22, .bare = 3},
         PACK, "LEVEL", "compress in the seekable format (level 3)"},
        {{"group", .flag = &a->group}, PACK, NULL, "turn dotted names into nested groups"},
        {{"dtype", .text = &a->dtype}, PACK, "TYPE", "cast floats, to bfloat16 for example"},
        {{"quantize", .text = &a->quantize},
         PACK, "SCHEME", "quantize matrices as int8, int4, nf4 or mxfp4"},
        {{"shard", .text = &a->shard},
         PACK, "N[:AXIS]", "cut tensors into N members along AXIS (0)"},
        {{"only", .list = &a->only}, PACK, "GLOB", "transform only these tensors; may be repeated"},
        {{"except", .list = &a->except},
         PACK, "GLOB", "copy these tensors as they are; may be repeated"},
        {{"no_checksums", .flag = &a->no_checksums}, PACK, NULL, "store no checksums of the data"},
        {{"exclude", .list = &a->location.open.excluded},
         PACK | PUT | FETCH, "GLOB", "leave these files of a folder out; may be repeated"},
        {{"listen", .text = &a->listen},
         SERVE, "URL", "hurray://HOST[:PORT], hurrays://HOST[:PORT] or hurray+unix://PATH "
                       "(hurray://127.0.0.1:" DEFAULT_PORT ")"},
        {{"store", .text = &a->store}, SERVE, "DIR", "accept put and rm, and keep the result here"},
        {{"store_limit", .number = &a->store_limit, .unit = UNIT_BYTES, .highest = MAX_SOURCE_SIZE},
         SERVE, "SIZE", "how much the store may hold (64G)"},
        {{"client_ca", .text = &a->client_ca}, SERVE, "FILE", "who vouches for clients, in PEM"},
        {{"insecure", .flag = &a->insecure},
         SERVE, NULL, "let anyone read and write, also beyond loopback, and let RDMA bypass TLS"},
        {{"rdma_limit", .number = &a->rdma_limit, .unit = UNIT_BYTES, .lowest = WINDOW_SIZE,
          .highest = 16 * GIB}, SERVE, "SIZE", "memory that RDMA may pin (256M)"},
        {{"metrics", .text = &a->metrics}, SERVE, "[HOST:]PORT", "serve Prometheus metrics"},
        {{"max_connections", .number = &a->max_connections, .lowest = 1, .highest = 16384},
         SERVE, "N", "beyond these, the most idle one is closed (1024)"},
        {{"max_held", .number = &a->max_held, .highest = 1 << 20},
         SERVE, "N", "files that are kept open for one listing (1024)"},
        {{"transcode_limit", .number = &a->transcode_limit, .unit = UNIT_BYTES,
          .highest = MAX_SOURCE_SIZE}, SERVE, "SIZE", "memory for converting layouts (256M)"},
        {{"layout", .text = &a->layout}, GET, "LAYOUT", "ask for row_major or column_major"},
        {{"parallel", .flag = &a->parallel}, GET, NULL, "accept the item in shards, and join them"},
    };
    /* clang-format on */
    const struct flag help = {
        {"help", .flag = &a->help, .letter = 'h'}, command->bit, NULL, "show this help"};
    out->count = 0;
    add_flags(command, own, COUNT_OF(own), out);
    add_flags(command, shared_flags, COUNT_OF(shared_flags), out);
    add_flags(command, &help, 1, out);
}
