#include "fs/cli/help.h"

#include <stdio.h>

#include "fs/cli/source_help.h"

enum { WIDTH = 80, TEXT_COLUMN = 28 };

/* Goes on from `column`, where the cursor is, and indents further lines as far. */
static void print_wrapped(struct span text, int column)
{
    for (int at = column; text.size;) {
        struct span word = span_split(&text, ' ');
        if (at > column && at + 1 + (int)word.size > WIDTH)
            at = printf("\n%*s", column, "") - 1;
        at += printf("%s%.*s", at > column ? " " : "", SPAN_FORMAT(word));
    }
    putchar('\n');
}

/* Ends a row of which `used` columns have been printed. */
static void print_meaning(int used, const char *text)
{
    printf("%*s", TEXT_COLUMN - used, "");
    print_wrapped(span_of(text), TEXT_COLUMN);
}

static int print_synopsis(const char *before, const struct command *command)
{
    return printf("%s%s%s%s", before, command->name, *command->operands ? " " : "",
                  command->operands);
}

static void print_commands(const struct command *outer)
{
    puts("\nCommands:");
    for (const struct command *command = commands; command->name; command++)
        if (!outer || command_is_within(command, outer))
            print_meaning(print_synopsis("  ", command), command->summary);
}

static bool has_commands(const struct command *outer)
{
    for (const struct command *command = commands; command->name; command++)
        if (command_is_within(command, outer))
            return true;
    return false;
}

static void print_flag(const struct flag *flag)
{
    const struct setting *setting = &flag->setting;
    int used = setting->letter ? printf("  -%c, --", setting->letter) : printf("  --");
    for (const char *letter = setting->name; *letter; letter++, used++)
        putchar(*letter == '_' ? '-' : *letter);
    if (flag->value)
        used += setting->bare ? printf("[=%s]", flag->value) : printf(" %s", flag->value);
    print_meaning(used, flag->help);
}

static void print_command(const struct command *command)
{
    struct arguments unused = {0};
    struct flags flags;
    print_synopsis("Usage: hurray ", command);
    puts(" [OPTION...]");
    for (struct span rest = span_of(command->description); rest.size;) {
        putchar('\n');
        print_wrapped(span_split(&rest, '\n'), 0);
    }
    if (has_commands(command))
        print_commands(command);
    if (command->reads_source)
        fputs("\n" SOURCE_HELP, stdout);

    puts("\nOptions:");
    command_flags(command, &unused, &flags);
    for (size_t i = 0; i < flags.count; i++)
        print_flag(&flags.all[i]);

    puts("\nExamples:");
    for (struct span rest = span_of(command->examples); rest.size;) {
        struct span line = span_split(&rest, '\n');
        printf("  %.*s\n", SPAN_FORMAT(line));
    }
    puts("\nSee hurray(1).");
}

static void print_overview(void)
{
    puts("Usage: hurray COMMAND [OPTION...]\n"
         "\n"
         "Lists, inspects, packs and serves tensors. mount.hurray mounts them as files.");
    print_commands(NULL);
    print_meaning(printf("  help [COMMAND]"), "show a command's options and examples");
    puts("\n" SOURCE_HELP "\n"
         "Options:");
    print_meaning(printf("  -h, --help"), "show this help; after a command, its own");
    print_meaning(printf("  -V, --version"), "show the version");
    puts("\n"
         "Examples:\n"
         "  hurray ls hf://openai-community/gpt2\n"
         "  hurray pack ~/models/gpt2 -o gpt2.hry\n"
         "  hurray help pack\n"
         "\n"
         "See hurray(1), and mount.hurray(8) for mounting.");
}

void help_print(const struct command *command)
{
    if (command)
        print_command(command);
    else
        print_overview();
}
