// Names that come with their classes' numbers.
#include "formats/labels/layouts.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

// Numbers with wider gaps than this are a database's keys, and no model's classes.
enum { MOST_CLASSES_A_NAME = 1000, MOST_DIGITS = 18 };

// A spreadsheet may write 7 as 7.0.
bool read_class_number(const char *word, uint64_t *number) {
  size_t digits = strspn(word, "0123456789");
  *number = strtoull(word, NULL, 10);
  return digits && digits <= MOST_DIGITS && (!word[digits] || strcmp(word + digits, ".0") == 0);
}

static int by_number(const void *left, const void *right) {
  const numbered_name *a = left, *b = right;
  if (a->number != b->number) return a->number < b->number ? -1 : 1;
  return (a->line > b->line) - (a->line < b->line);
}

static name_list in_order(const numbered_name *list, size_t count) {
  name_list found = {keep(count, sizeof *found.names), count};
  for (size_t i = 0; i < count; i++) found.names[i] = list[i].name;
  return found;
}

static name_list at_their_numbers(const numbered_name *list, size_t count) {
  name_list found = {.count = list[count - 1].number + 1};
  found.names = keep(found.count, sizeof *found.names);
  for (size_t i = 0; i < found.count; i++) found.names[i] = "";
  for (size_t i = 0; i < count; i++) found.names[list[i].number] = list[i].name;
  return found;
}

// With gaps, the classes may be in the order of the lines or of the numbers, so those two must agree.
labels labels_from_numbers(const char *path, numbered_name *list, size_t count) {
  if (!count) return (labels){0};
  size_t ascending = 1;
  while (ascending < count && list[ascending - 1].number < list[ascending].number) ascending++;
  size_t line_out_of_order = ascending < count ? list[ascending].line : 0;
  qsort(list, count, sizeof *list, by_number);
  for (size_t i = 1; i < count; i++)
    if (list[i].number == list[i - 1].number)
      quit(EXIT_BAD_INPUT, "%s: lines %zu and %zu both name class %" PRIu64, path, list[i - 1].line,
           list[i].line, list[i].number);
  uint64_t last = list[count - 1].number;
  bool has_order = !line_out_of_order || last - list[0].number == count - 1;
  bool are_classes = last / MOST_CLASSES_A_NAME < count;
  if (!has_order && !are_classes)
    quit(EXIT_BAD_INPUT,
         "%s: its numbers are not those of classes, and line %zu is out of their order. "
         "Number the classes from 0.",
         path, line_out_of_order);
  if (!has_order) return (labels){at_their_numbers(list, count)};
  return (labels){in_order(list, count), are_classes ? at_their_numbers(list, count) : (name_list){0}};
}
