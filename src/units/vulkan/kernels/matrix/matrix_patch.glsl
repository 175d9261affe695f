// A convolution with stride 1. The tile is a patch of the image, one fragment wide, which is read once with
// its halo for a slice of the channels. Each tap of the window is then a shifted view of the patch, and a row
// of pixels that is loaded as a fragment serves every row of the window.
const int PATCH_HEIGHT = SUBGROUPS_M * FRAGMENTS_M;
const int HALO_WIDTH = MATRIX_M + WINDOW_WIDTH - 1, HALO_PIXELS = (PATCH_HEIGHT + WINDOW_HEIGHT - 1) * HALO_WIDTH;
const int WIDTH = TILE_DEPTH / 8, IMAGE_WORDS = HALO_PIXELS * WIDTH;

Word next_image[DIVIDE_UP(IMAGE_WORDS, THREADS)];
int batch, item, first_y, first_x, first_column;
#define AT(row, vector) batch, item, first_y + over(row, MATRIX_M), first_x + modulo(row, MATRIX_M), over(first_column, VECTOR_LANES) + (vector)

void fetch_image(int slice) {
  EACH_FETCH(i, IMAGE_WORDS) {
    ivec2 at = fetched_spot(i, IMAGE_WORDS, WIDTH);
    next_image[i] = load_image(batch, item, first_y + over(at.x, HALO_WIDTH), first_x + modulo(at.x, HALO_WIDTH), slice * WIDTH + at.y);
  }
}

void find_tile() {
  int rest = over(group, COLUMN_TILES);
  first_column = modulo(group, COLUMN_TILES) * TILE_COLUMNS;
  first_x = modulo(rest, X_TILES) * MATRIX_M;
  rest = over(rest, X_TILES);
  first_y = modulo(rest, Y_TILES) * PATCH_HEIGHT;
  rest = over(rest, Y_TILES);
  item = modulo(rest, ITEMS);
  batch = over(rest, ITEMS);
}
