/* hurray */
#include <getopt.h>
#include <signal.h>
#include <stdio.h>

#include "fs/cli/commands.h"
#include "fs/system/service.h"

enum { EXIT_USAGE = 2 };

static const char help[] =
    "Usage: hurray COMMAND [OPTION...]\n"
    "\n"
    "  ls SOURCE [--json]         show the tree, or one sidecar a line\n"
    "  verify SOURCE              check structure and buffer contents\n"
    "  pack INPUT... -o OUT       write a container from any sources, or from a copy of a\n"
    "                             mounted tree; OUT may be - or s3://BUCKET/KEY\n"
    "      --exclude GLOB         leave these files of a folder out; also for put\n"
    "      --stream               write a stream, which has no names or metadata\n"
    "      --zstd[=LEVEL]         compress, seekably\n"
    "      --group                turn dotted names into nested groups\n"
    "  serve [PATH]               serve a file, a model or a directory over Level 3\n"
    "      --listen URL           default: hurray://127.0.0.1:4779\n"
    "      --store DIR            accept PUT, up to --store-limit SIZE (64G)\n"
    "      --cert, --key, --client-ca, --psk-file FILE    for hurrays://\n"
    "      --insecure             let anyone read and write, here and beyond loopback\n"
    "      --metrics [HOST:]PORT  serve Prometheus metrics\n"
    "      --max-connections N (1024), --max-held N (1024), --transcode-limit SIZE (256M)\n"
    "  get URL KEY -o OUT         fetch an item as a stream, or a stored folder as a container\n"
    "      --layout row_major|column_major, --parallel\n"
    "  put URL KEY SOURCE         store one item, or any other source as a folder\n"
    "  rm URL KEY                 remove what is stored under KEY\n"
    "  cache [--json]             list what the disk cache holds\n"
    "  cache fetch URL...         put sources in it whole, as --offline needs them\n"
    "  cache prune                free all of it that is not in use\n"
    "\n"
    "A SOURCE is a Hurray, safetensors or .npy file, a sharded set's index, a model folder, a\n"
    "directory of those, -, or a hurray://, hurrays://, hurray+unix://, http(s):// or s3://\n"
    "address. It takes --permissive, --max-depth N, --timeout SECONDS, --cache-dir DIR,\n"
    "--cache-size SIZE, --offline, and --keys, --ca, --cert, --key, --psk-file or\n"
    "--token-file FILE.\n"
    "\n"
    "Examples:\n"
    "  hurray pack ~/models/gpt2 -o gpt2.hry --group\n"
    "  hurray ls gpt2.hry\n"
    "  hurray serve gpt2.hry & hurray get hurray://127.0.0.1 wte.weight -o wte.hry\n"
    "\n"
    "See hurray(1), and mount.hurray(8) for mounting.\n";

static const struct command {
    const char *name, *operands;
    int least, most;
    int (*run)(struct arguments *, struct error *);
    const char *own_settings[10];
} commands[] = {
    {"ls", "SOURCE", 1, 1, command_ls, {"json"}},
    {"verify", "SOURCE", 1, 1, command_verify, {0}},
    {"pack",
     "INPUT...",
     1,
     INT_MAX,
     command_pack,
     {"output", "stream", "zstd", "group", "exclude"}},
    {"serve",
     "at most one PATH",
     0,
     1,
     command_serve,
     {"listen", "store", "store_limit", "client_ca", "insecure", "max_connections", "max_held",
      "transcode_limit", "metrics"}},
    {"get", "URL KEY", 2, 2, command_get, {"output", "layout", "parallel"}},
    {"put", "URL KEY SOURCE", 3, 3, command_put, {"exclude"}},
    {"rm", "URL KEY", 2, 2, command_rm, {0}},
    {"cache", "", 0, INT_MAX, command_cache, {"json"}},
};

static int parse(const struct command *command, int argc, char **argv, struct arguments *a,
                 bool *wants_help, struct error *err)
{
    const struct setting own[] = {
        {"json", .flag = &a->json},
        {"output", .text = &a->output, .letter = 'o'},
        {"stream", .flag = &a->stream},
        {"zstd", .number = &a->zstd_level, .lowest = 1, .highest = 22, .bare = 3},
        {"group", .flag = &a->group},
        {"exclude", .list = &a->location.open.excluded},
        {"listen", .text = &a->listen},
        {"store", .text = &a->store},
        {"store_limit", .number = &a->store_limit, .unit = UNIT_BYTES, .highest = MAX_SOURCE_SIZE},
        {"client_ca", .text = &a->client_ca},
        {"insecure", .flag = &a->insecure},
        {"max_connections", .number = &a->max_connections, .lowest = 1, .highest = 16384},
        {"max_held", .number = &a->max_held, .highest = 1 << 20},
        {"metrics", .text = &a->metrics},
        {"transcode_limit", .number = &a->transcode_limit, .unit = UNIT_BYTES,
         .highest = MAX_SOURCE_SIZE},
        {"layout", .text = &a->layout},
        {"parallel", .flag = &a->parallel},
    };
    struct settings settings = {0};
    settings_add(&settings, &(struct setting){"help", .flag = wants_help, .letter = 'h'}, 1);
    for (size_t i = 0; i < COUNT_OF(own); i++)
        for (const char *const *name = command->own_settings; *name; name++)
            settings_add(&settings, &own[i], strcmp(*name, own[i].name) == 0);
    settings_add_location(&settings, &a->location);
    TRY(settings_parse_flags(&settings, argc, argv, err));

    a->operands = argv + optind;
    a->count = argc - optind;
    if (!*wants_help && (a->count < command->least || a->count > command->most))
        return fail(err, EINVAL, "%s takes %s", command->name, command->operands);
    return 0;
}

/* A signal handler has nowhere else to leave word. */
static atomic_bool stop_requested;
static volatile sig_atomic_t stop_signal;

static void request_stop(int number)
{
    stop_signal = number;
    stop_requested = true;
}

/* Work ends by failing, so that it cleans up. A second signal ends it at once. */
static void stop_on_signals(void)
{
    static const int numbers[] = {SIGINT, SIGTERM, SIGHUP};
    for (size_t i = 0; i < COUNT_OF(numbers); i++) {
        struct sigaction action = {.sa_handler = request_stop, .sa_flags = (int)SA_RESETHAND};
        struct sigaction before;
        if (sigaction(numbers[i], NULL, &before) == 0 &&
            before.sa_handler != SIG_IGN) /* As under nohup. */
            sigaction(numbers[i], &action, NULL);
    }
    interrupt_set(interrupt_on_flag(&stop_requested));
}

static int usage_error(const struct error *err)
{
    fprintf(stderr, "hurray: %s; see hurray --help\n", err->text);
    return EXIT_USAGE;
}

static void arguments_free(struct arguments *arguments)
{
    bytes_free(&arguments->location.open.excluded);
}

static int run(const struct command *command, int argc, char **argv)
{
    __attribute__((cleanup(arguments_free))) struct arguments arguments = {.store_limit = 64 * GIB,
                                                                           .transcode_limit =
                                                                               256 * MIB,
                                                                           .max_connections = 1024,
                                                                           .max_held = 1024};
    struct error err;
    bool wants_help = false;
    if (parse(command, argc, argv, &arguments, &wants_help, &err) != 0)
        return usage_error(&err);
    if (wants_help)
        return fputs(help, stdout) < 0;

    stop_on_signals();
    arguments.file_limit = service_raise_file_limit();
    arguments.subject = arguments.count ? arguments.operands[0] : NULL;
    if (command->run(&arguments, &err) == 0 &&
        (fflush(stdout) == 0 || fail_errno(&err, "cannot write") == 0))
        return EXIT_SUCCESS;
    if (stop_requested)
        raise(stop_signal);
    if (err.code == EINVAL)
        return usage_error(&err);
    if (err.code != EPIPE) /* The reader, such as head(1), has seen enough. */
        report(arguments.subject, err.text);
    return EXIT_FAILURE;
}

int main(int argc, char **argv)
{
    const char *name = argc > 1 ? argv[1] : "";
    struct error err;
    program_begin();
    for (size_t i = 0; i < COUNT_OF(commands); i++)
        if (strcmp(name, commands[i].name) == 0)
            return run(&commands[i], argc - 1, argv + 1);
    if (strcmp(name, "--help") == 0 || strcmp(name, "-h") == 0 || strcmp(name, "help") == 0)
        return fputs(help, stdout) < 0;
    if (strcmp(name, "--version") == 0 || strcmp(name, "-V") == 0)
        return puts("hurray " HURRAYFS_VERSION) < 0;
    char label[PATH_MAX]; /* It may be an address, with a secret in it. */
    location_label(name, label);
    if (*name)
        error_set(&err, EINVAL, "unknown command '%s'", label);
    else
        error_set(&err, EINVAL,
                  "expected a command: ls, verify, pack, serve, get, put, rm or cache");
    return usage_error(&err);
}
