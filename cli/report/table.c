#include "report/table.h"

#include <string.h>

// A longer cell pushes only its own row aside, so that one long name can't pad all the others.
enum { WIDEST_COLUMN = 200 };

typedef struct table_row {
  struct table_row *next;
  const char *cells[TABLE_MAX_COLUMNS];
} table_row;

void table_add(table *rows, const char *const cells[TABLE_MAX_COLUMNS]) {
  table_row *row = keep(1, sizeof *row);
  for (size_t column = 0; rows->alignment[column]; column++) row->cells[column] = printable(cells[column]);
  *(rows->last ? &rows->last->next : &rows->first) = row;
  rows->last = row;
}

static int characters(const char *text) {
  int count = 0;
  for (; *text; text++) count += (*text & 0xC0) != 0x80;
  return count;
}

void table_print(const table *rows) {
  size_t columns = strlen(rows->alignment);
  int widths[TABLE_MAX_COLUMNS] = {0};
  progress_clear();
  for (const table_row *row = rows->first; row; row = row->next)
    for (size_t column = 0; column < columns; column++) {
      int width = characters(row->cells[column]);
      if (width > widths[column] && width <= WIDEST_COLUMN) widths[column] = width;
    }
  for (const table_row *row = rows->first; row; row = row->next) {
    int owed = 0; // spaces, printed only if something follows them
    for (size_t column = 0; column < columns; column++) {
      int padding = widths[column] - characters(row->cells[column]);
      if (padding < 0) padding = 0;
      bool right = rows->alignment[column] == 'r';
      owed += right ? padding : 0;
      if (*row->cells[column]) {
        printf("%*s%s", owed, "", row->cells[column]);
        owed = 0;
      }
      owed += 2 + (right ? 0 : padding);
    }
    putchar('\n');
  }
}
