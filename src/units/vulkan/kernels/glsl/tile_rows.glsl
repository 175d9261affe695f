// Where a workgroup's tile lies, if it is a run of the product's rows.
int batch, first_row, first_column;
#define AT(row, vector) batch, first_row + (row), over(first_column, VECTOR_LANES) + (vector)

void find_tile() {
  int rest = over(group, COLUMN_TILES);
  first_column = modulo(group, COLUMN_TILES) * TILE_COLUMNS;
  first_row = modulo(rest, ROW_TILES) * TILE_ROWS;
  batch = over(rest, ROW_TILES);
}
