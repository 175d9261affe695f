#include "report/describe.h"

#include <string.h>

static const char *escaped(const char *text, const char *special) {
  char *copy = keep(strlen(text) + 1, 2), *end = copy;
  for (; *text; text++) {
    if (strchr(special, *text)) *end++ = '\\';
    *end++ = *text;
  }
  return copy;
}

static const char *roff(const char *text) { return escaped(text, "-"); }

static void print_manual_flag(const flag_help *one) {
  printf(".TP\n%s\\fB%s\\fR \\fI%s\\fR\n\\&%s\n",
         one->short_name ? text_of("\\fB%s\\fR, ", roff(one->short_name)) : "", roff(one->name),
         one->value_name ? one->value_name : "", roff(one->help));
}

static void print_manual(const command *commands, size_t count) {
  printf(".TH TENON 1 \"\" \"Tenon %s\"\n.SH NAME\ntenon \\- run neural networks on a Vulkan GPU or the CPU\n"
         ".SH SYNOPSIS\n.B tenon\n.I COMMAND\n[\\fIMODEL\\fR] [\\fIFLAGS\\fR]\n"
         ".SH DESCRIPTION\nMODEL is an ONNX file or a .tenon package. Results go to standard output, and "
         "progress and "
         "errors to standard error.\n.SH COMMANDS\n",
         tn_version());
  for (const command *each = commands; each < commands + count; each++) {
    printf(".SS \"tenon %s %s\"\n%s.\n", each->name, each->operand ? each->operand : "", each->summary);
    if (*each->details) printf(".PP\n.nf\n%s.fi\n", roff(each->details));
    flag_help one;
    for (size_t at = 0; next_flag(each, &at, &one);) print_manual_flag(&one);
  }
  puts(".SH EXIT STATUS\n0 done, 1 a check found a difference, 2 bad input or usage, 3 the device or the "
       "system failed.\n"
       ".SH ENVIRONMENT\n.TP\n.B TENON_CACHE_DIR\nWhere compiled shaders are kept; nowhere if it is empty. "
       "The default is "
       "~/.cache/tenon.\n.TP\n.B TENON_VALIDATE\n1 turns on Vulkan's validation layer.");
}

// A flag's values, if its help lists them as words between bars; else NULL.
static const char *choices(const flag_help *one) {
  const char *value = one->value_name;
  if (!value || strspn(value, "abcdefghijklmnopqrstuvwxyz0123456789|") != strlen(value)) return NULL;
  char *words = text_of("%s", value);
  for (char *bar = strchr(words, '|'); bar; bar = strchr(bar, '|')) *bar = ' ';
  return words;
}

static void print_bash(const command *commands, size_t count) {
  fputs("_tenon() {\n  local word=${COMP_WORDS[COMP_CWORD]} before=${COMP_WORDS[COMP_CWORD - 1]} flags= "
        "words=\n"
        "  ((COMP_CWORD == 1)) && words='--help --version",
        stdout);
  for (size_t i = 0; i < count; i++) printf(" %s", commands[i].name);
  puts("'\n  ((COMP_CWORD > 1)) && case ${COMP_WORDS[1]} in");
  for (const command *each = commands; each < commands + count; each++) {
    flag_help one;
    printf("  %s)\n    flags='--help", each->name);
    for (size_t at = 0; next_flag(each, &at, &one);) printf(" %s", one.name);
    puts("'");
    for (size_t at = 0; next_flag(each, &at, &one);)
      if (choices(&one)) printf("    [[ $before == %s ]] && words='%s'\n", one.name, choices(&one));
    puts("    ;;");
  }
  puts("  esac\n  [[ -z $words && $word == -* ]] && words=$flags\n"
       "  mapfile -t COMPREPLY < <(compgen -W \"$words\" -- \"$word\")\n}\ncomplete -o default -F _tenon "
       "tenon");
}

static const char *quoted(const char *text) { return text_of("\"%s\"", escaped(text, "\"$\\")); }

static void print_zsh(const command *commands, size_t count) {
  puts("#compdef tenon\nif ((CURRENT == 2)); then\n  local -a names=(");
  for (size_t i = 0; i < count; i++)
    printf("    %s\n", quoted(text_of("%s:%s", commands[i].name, commands[i].summary)));
  puts("  )\n  _describe command names\n  return\nfi\nshift words\n((CURRENT--))\ncase $words[1] in");
  for (const command *each = commands; each < commands + count; each++) {
    flag_help one;
    printf("%s) _arguments \\\n", each->name);
    for (size_t at = 0; next_flag(each, &at, &one);) {
      const char *action = choices(&one)    ? text_of(":value:(%s)", choices(&one))
                           : one.value_name ? ":value:_files"
                                            : "";
      printf("  %s \\\n", quoted(text_of("*%s[%s]%s", one.name, escaped(one.help, "[]"), action)));
    }
    puts("  '*:file:_files' ;;");
  }
  puts("esac");
}

static void print_fish(const command *commands, size_t count) {
  for (const command *each = commands; each < commands + count; each++) {
    printf("complete -c tenon -n __fish_use_subcommand -f -a %s -d %s\n", each->name, quoted(each->summary));
    flag_help one;
    for (size_t at = 0; next_flag(each, &at, &one);) {
      const char *value = choices(&one) ? text_of(" -x -a '%s'", choices(&one)) : one.value_name ? " -r" : "";
      printf("complete -c tenon -n '__fish_seen_subcommand_from %s' -l %s%s%s -d %s\n", each->name,
             one.name + 2, one.short_name ? text_of(" -s %s", one.short_name + 1) : "", value,
             quoted(one.help));
    }
  }
}

bool print_description(const char *form, const command *commands, size_t count) {
  static const struct {
    const char *name;
    void (*print)(const command *commands, size_t count);
  } forms[] = {{"--man", print_manual}, {"--bash", print_bash}, {"--zsh", print_zsh}, {"--fish", print_fish}};
  for (size_t i = 0; i < COUNT_OF(forms); i++) {
    if (strcmp(form, forms[i].name) != 0) continue;
    forms[i].print(commands, count);
    return true;
  }
  return false;
}
