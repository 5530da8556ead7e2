#include "cli/command.h"

#include <stdio.h>

enum { WIDTH = 80, INDENT = 6 };

static void print_wrapped(const char *text)
{
    while (*text) {
        size_t length = strlen(text);
        const char *space = length > WIDTH - INDENT ? memrchr(text, ' ', WIDTH - INDENT + 1) : NULL;
        length = space ? (size_t)(space - text) : length;
        printf("%*s%.*s\n", INDENT, "", (int)length, text);
        text += length + (space != NULL);
    }
}

static void print_usage(const struct command *command)
{
    printf("  settlefs%s%s%s%s\n", *command->name ? " " : "", command->name,
           *command->usage ? " " : "", command->usage);
    print_wrapped(command->summary);
}

void print_command_help(const struct command *command)
{
    printf("Usage:\n");
    print_usage(command);
}

static void print_key(const struct key_info *key)
{
    AUTO_BUFFER struct buffer text = {0};
    printf("  %s%s%s\n", key->name, key->fallback ? " = " : "", key->fallback ? key->fallback : "");
    buffer_add_text(&text, key->help);
    for (size_t i = 0; key->choices && key->choices[i]; i++)
        buffer_printf(&text, "%s%s%s", i == 0 ? " One of " : ", ", key->choices[i],
                      key->choices[i + 1] ? "" : ".");
    print_wrapped(buffer_text(&text));
}

void print_help(const struct command *commands, size_t command_count)
{
    printf("settlefs mirrors a log directory, shows which files are finished, and routes\n"
           "what is written to its sink into time-templated directories.\n\nUsage:\n");
    for (size_t i = 0; i < command_count; i++)
        print_usage(&commands[i]);
    printf("  settlefs --help | --version\n"
           "\nOptions for -o, beside FUSE's own and any configuration key as KEY=VALUE:\n"
           "  config=FILE          the same as -c, for fstab\n"
           "  state=DIR            where offsets and open sink files are remembered\n"
           "  clock=TIME           rehearse: the clock stands at TIME until it is moved\n"
           "  completed_name=NAME  another name for .completed\n"
           "  sink_name=NAME       another name for sink\n"
           "  show_views           list those two in the root; they always open by name\n"
           "  hide_views           do not list them, which is the default\n"
           "  outbox_name=NAME     another name for .outbox\n"
           "  nopassthrough        do not use the kernel's passthrough\n"
           "  max_threads=N        serve at most this many requests at once (64)\n"
           "\nTIME is RFC 3339, and local without an offset. A DURATION is like 90s or 15m.\n"
           "Exit status: 0 done, 1 failed, 2 wrong usage or configuration.\n"
           "\nConfiguration keys, with their defaults:\n");
    for (enum key key = 0; key < KEY_COUNT; key++)
        print_key(&key_table[key]);
}
