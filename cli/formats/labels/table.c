// CSV, with commas, semicolons or tabs. Plain names may hold those too, so a text is a table only if it has
// a column of class numbers, a heading for the names, or one row alone.
#include "formats/labels/layouts.h"
#include "support/bounds.h"

#include <ctype.h>
#include <string.h>

#define NO_COLUMN SIZE_MAX

// Class numbers come early in a row, and each column that may have them takes a pass.
enum { COLUMNS_SEARCHED = 16 };

typedef struct row {
  const char **cells;
  size_t count, line;
} row;

typedef struct table {
  const char *path;
  char separator;
  row *rows; // but for the empty ones
  size_t count;
  size_t open_quote; // the line of one that is never closed
} table;

// The likeliest first. They are compared by their letters alone.
static const char *const name_headings[] = {"displayname",  "name",    "classname", "labelname",
                                            "categoryname", "names",   "label",     "labels",
                                            "class",        "classes", "category",  "description"};
static const char *const number_headings[] = {"index", "classindex", "idx", "classid", "labelid", "id"};

static bool has_letters(const char *word, const char *letters) {
  for (; *word; word++)
    if (!strchr(" _-#", *word) && tolower((unsigned char)*word) != *letters++) return false;
  return !*letters;
}

// `count` if it is none of them.
static size_t rank_among(const char *word, const char *const *headings, size_t count) {
  size_t rank = 0;
  while (rank < count && !has_letters(word, headings[rank])) rank++;
  return rank;
}

bool is_heading_of_names(const char *word) {
  return rank_among(word, name_headings, COUNT_OF(name_headings)) < COUNT_OF(name_headings);
}

static bool ends_line(const char *at) { return *at == '\n' || (*at == '\r' && at[1] != '\n'); }

// Copies a cell to `*to`, without its quotes and the spaces around it, and returns where it ends.
static const char *copy_cell(table *t, const char *at, char **to, size_t *line) {
  char *start = *to, *end = start;
  while (*at == ' ') at++;
  if (*at == '"') {
    size_t opened = *line;
    for (at++; *at && (at[0] != '"' || at[1] == '"'); at += *at == '"' ? 2 : 1) {
      *line += ends_line(at);
      *end++ = *at;
    }
    if (!*at) t->open_quote = opened;
    at += *at != 0;
  }
  for (; *at && *at != t->separator && *at != '\r' && *at != '\n'; at++) *end++ = *at;
  while (end > start && isblank((unsigned char)end[-1])) end--;
  *end = 0;
  *to = end + 1;
  return at;
}

static table split(const char *path, const char *text, char separator) {
  size_t lines = 1, separators = 0;
  for (const char *at = text; *at; at++) {
    lines += *at == '\r' || *at == '\n';
    separators += *at == separator;
  }
  table t = {path, separator};
  if (!separators) return t;
  require_within("fields", lines + separators, path);
  t.rows = keep(lines, sizeof *t.rows);
  const char **cells = keep(lines + separators, sizeof *cells);
  char *copy = keep(strlen(text) + 1, 1);
  for (size_t line = 1; *text; text += *text != 0) {
    row r = {cells, 0, line};
    for (bool goes_on = true; goes_on; text += goes_on) {
      *cells++ = copy;
      text = copy_cell(&t, text, &copy, &line);
      if (*cells[-1]) r.count = (size_t)(cells - r.cells);
      goes_on = *text == separator;
    }
    line += ends_line(text);
    if (r.count) t.rows[t.count++] = r;
  }
  return t;
}

static bool has_number(const row *r, size_t column, uint64_t *number) {
  return column < r->count && read_class_number(r->cells[column], number);
}

static size_t first_with_number(const table *t, size_t column) {
  size_t first = 0;
  for (uint64_t number = 0; first < t->count && !has_number(&t->rows[first], column, &number);) first++;
  return first;
}

// 0 is the best, and SIZE_MAX means that the column has no class numbers. Without a heading that says so, one
// after the first might have counts or the ends of names, so its numbers must be low, and the names differ.
static size_t merit_for_numbers(const table *t, size_t column) {
  size_t first = first_with_number(t, column), numbered = 0;
  uint64_t highest = 0, number = 0;
  bool repeats_name = false;
  for (size_t i = first; i < t->count; i++) {
    const row *r = &t->rows[i];
    if (r->count < 2 || !has_number(r, column, &number)) continue;
    numbered++;
    repeats_name |= i && strcmp(r->cells[0], r[-1].cells[0]) == 0;
    if (number > highest) highest = number;
  }
  if (numbered < 2 || 2 * numbered < t->count) return SIZE_MAX;
  const row *heading = first ? &t->rows[first - 1] : NULL;
  size_t unknown = COUNT_OF(number_headings);
  size_t rank = heading && column < heading->count
                    ? rank_among(heading->cells[column], number_headings, unknown)
                    : unknown;
  return rank < unknown || column == 0 || (highest <= t->count - first && !repeats_name) ? rank : SIZE_MAX;
}

static size_t column_of_numbers(const table *t) {
  size_t best = NO_COLUMN, best_merit = SIZE_MAX;
  for (size_t column = 0; column < COLUMNS_SEARCHED; column++) {
    size_t merit = merit_for_numbers(t, column);
    if (merit >= best_merit) continue;
    best = column;
    best_merit = merit;
  }
  return best;
}

static size_t column_of_names(const row *heading, size_t numbers) {
  size_t best = NO_COLUMN, best_rank = COUNT_OF(name_headings);
  for (size_t column = 0; heading && column < heading->count; column++) {
    size_t rank = rank_among(heading->cells[column], name_headings, best_rank);
    if (rank == best_rank || column == numbers) continue;
    best = column;
    best_rank = rank;
  }
  return best;
}

// Where the names have no column of their own, or may run on past the last, the cells are one name.
static const char *name_in(const table *t, const row *r, const row *heading, size_t names, size_t numbers) {
  if (names != NO_COLUMN && names + 1 < heading->count) return names < r->count ? r->cells[names] : "";
  size_t first = names == NO_COLUMN ? 0 : names, bytes = 1;
  for (size_t column = first; column < r->count; column++) bytes += strlen(r->cells[column]) + 2;
  char *name = keep(bytes, 1), *end = name;
  for (size_t column = first; column < r->count; column++) {
    if (column == numbers || !*r->cells[column]) continue;
    if (end > name) end += sprintf(end, "%c ", t->separator == ';' ? ';' : ',');
    end += sprintf(end, "%s", r->cells[column]);
  }
  return name;
}

// Lines above the heading are a title.
static labels read_rows(const table *t, size_t first, size_t numbers) {
  if (t->open_quote)
    quit(EXIT_BAD_INPUT, "%s: the quote on line %zu is never closed", t->path, t->open_quote);
  const row *heading = first ? &t->rows[first - 1] : NULL;
  size_t names = column_of_names(heading, numbers), count = t->count - first;
  numbered_name *list = keep(count, sizeof *list);
  for (size_t i = 0; i < count; i++) {
    const row *r = &t->rows[first + i];
    list[i] = (numbered_name){i, name_in(t, r, heading, names, numbers), r->line};
    if (numbers != NO_COLUMN && !has_number(r, numbers, &list[i].number))
      quit(EXIT_BAD_INPUT, "%s: line %zu has no class number in column %zu", t->path, r->line, numbers + 1);
  }
  return labels_from_numbers(t->path, list, count);
}

static bool has_heading(const table *t) {
  for (size_t i = 0; i < t->count; i++)
    if (t->rows[i].count < 2) return false;
  return t->count > 1 && column_of_names(t->rows, NO_COLUMN) != NO_COLUMN;
}

bool labels_from_table(const char *path, const char *text, labels *found) {
  for (const char *separator = "\t;,"; *separator; separator++) {
    table t = split(path, text, *separator);
    size_t numbers = column_of_numbers(&t);
    if (numbers != NO_COLUMN)
      *found = read_rows(&t, first_with_number(&t, numbers), numbers);
    else if (has_heading(&t))
      *found = read_rows(&t, 1, NO_COLUMN);
    else if (t.count == 1 && !t.open_quote && t.rows[0].count > 1)
      *found = (labels){{t.rows[0].cells, t.rows[0].count}};
    else
      continue;
    return true;
  }
  return false;
}
