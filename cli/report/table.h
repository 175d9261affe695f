// Prints rows in aligned columns.
#pragma once

#include "support/support.h"

enum { TABLE_MAX_COLUMNS = 12 };

// Start one as `(table){.alignment = "rll"}`, with an l or an r for each column. Its memory is kept.
typedef struct table {
  const char *alignment;
  struct table_row *first, *last;
} table;

// Takes one cell for each column.
#define TABLE_ROW(rows, ...) table_add(rows, (const char *[TABLE_MAX_COLUMNS]){__VA_ARGS__})
void table_add(table *rows, const char *const cells[TABLE_MAX_COLUMNS]);
void table_print(const table *rows);
