/* hurray */
#include <getopt.h>
#include <signal.h>
#include <stdio.h>

#include "fs/cli/help.h"
#include "fs/system/service.h"

enum { EXIT_NO = 1, EXIT_USAGE = 2, EXIT_TROUBLE = 2 };

/* Every command accepts all the settings of a source, so that a script can pass the same ones to
 * each. Its help names those that have an effect. */
static int parse_flags(const struct command *command, int argc, char **argv,
                       struct arguments *arguments, struct error *err)
{
    struct settings settings = {0};
    struct flags flags;
    command_flags(command, arguments, &flags);
    for (size_t i = 0; i < flags.count; i++)
        if (!flag_is_shared(&flags.all[i]))
            settings_add(&settings, &flags.all[i].setting, 1);
    settings_add_location(&settings, &arguments->location);
    TRY(settings_parse_flags(&settings, argc, argv, err));
    arguments->operands = argv + optind;
    arguments->count = argc - optind;
    return 0;
}

/* `*command` is the one that argv[0] names. It becomes the one within it, if the first operand
 * names one: flags may come before that. */
static int parse(const struct command **command, int argc, char **argv, struct arguments *arguments,
                 struct error *err)
{
    const struct command *outer = *command;
    const struct command *inner = command_within(outer, argv[1]);
    *command = inner ? inner : outer;
    TRY(parse_flags(*command, argc, argv, arguments, err));
    if ((inner = command_within(outer, arguments->operands[0]))) {
        *command = inner;
        arguments->operands++;
        arguments->count--;
    }
    const struct command *found = *command;
    if (!arguments->help && (arguments->count < found->least || arguments->count > found->most))
        return fail(err, EINVAL, "%s takes %s", found->name,
                    found->takes ? found->takes : found->operands);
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

/* `command` is the one whose help would explain it, or NULL. */
static int usage_error(const struct command *command, const struct error *err)
{
    fprintf(stderr, "hurray: %s; see hurray %s%s--help\n", err->text, command ? command->name : "",
            command ? " " : "");
    return EXIT_USAGE;
}

static int unknown_command(const struct command *outer, const char *word)
{
    char label[PATH_MAX]; /* It may be an address, with a secret in it. */
    struct error err;
    location_label(word, label);
    error_set(&err, EINVAL, "unknown command '%s'", label);
    return usage_error(outer, &err);
}

static int show_help(const struct command *command)
{
    help_print(command);
    return fflush(stdout) == 0 ? EXIT_SUCCESS : EXIT_FAILURE;
}

/* `words` follow "help", and end with NULL. */
static int run_help(char **words)
{
    const struct command *command = NULL;
    for (; *words && **words != '-' && strcmp(*words, "help") != 0; words++) {
        const struct command *next =
            command ? command_within(command, *words) : command_named(*words);
        if (!next)
            return unknown_command(command, *words);
        command = next;
    }
    return show_help(command);
}

static void arguments_free(struct arguments *arguments)
{
    bytes_free(&arguments->location.open.excluded);
    bytes_free(&arguments->only);
    bytes_free(&arguments->except);
}

static int run(const struct command *command, int argc, char **argv)
{
    __attribute__((cleanup(arguments_free))) struct arguments arguments = {
        .store_limit = 64 * GIB,
        .rdma_limit = 256 * MIB,
        .transcode_limit = 256 * MIB,
        .max_connections = 1024,
        .max_held = 1024,
    };
    struct error err;
    if (parse(&command, argc, argv, &arguments, &err) != 0)
        return usage_error(command, &err);
    if (arguments.help)
        return show_help(command);

    stop_on_signals();
    arguments.file_limit = service_raise_file_limit();
    arguments.subject = arguments.count ? arguments.operands[0] : NULL;
    if (command->run(&arguments, &err) == 0 &&
        (fflush(stdout) == 0 || fail_errno(&err, "cannot write") == 0))
        return arguments.answer_is_no ? EXIT_NO : EXIT_SUCCESS;
    if (stop_requested)
        raise(stop_signal);
    if (err.code == EINVAL)
        return usage_error(command, &err);
    if (err.code != EPIPE) /* The reader, such as head(1), has seen enough. */
        report(arguments.subject, err.text);
    return command->compares ? EXIT_TROUBLE : EXIT_FAILURE;
}

int main(int argc, char **argv)
{
    const char *name = argc > 1 ? argv[1] : "";
    const struct command *command = command_named(name);
    struct error err;
    program_begin();
    location_hide_queries(argv);
    if (command)
        return run(command, argc - 1, argv + 1);
    if (strcmp(name, "--help") == 0 || strcmp(name, "-h") == 0 || strcmp(name, "help") == 0)
        return run_help(argv + 2);
    if (strcmp(name, "--version") == 0 || strcmp(name, "-V") == 0)
        return puts("hurray " HURRAYFS_VERSION) < 0;
    if (*name)
        return unknown_command(NULL, name);
    error_set(&err, EINVAL, "expected a command: ls, stats, pack, serve or another");
    return usage_error(NULL, &err);
}
