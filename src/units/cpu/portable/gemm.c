// B is packed a block at a time into panels, which stay in the second-level cache while the rows of A pass.
// Sums are taken by blocks of depth, which also keeps their error low.
#include "units/cpu/portable/gemm.h"

#include "base/simd.h"
#include "units/cpu/portable/gemm_kernels.h"

#include <string.h>

#define BLOCK_DEPTH 256
#define BLOCK_PANELS 14
#define MIN_BLOCK_ROWS ((int64_t)16 * TILE_ROWS)
#define MAX_PANEL_COLUMNS (TILE_ROW_BYTES / 4)

// With few rows (one token, or a depthwise convolution) packing costs more than it saves, so B is read in
// place.
#define THIN_ROWS 3
#define THIN_BLOCK_DEPTH 32
#define THIN_BLOCK_COLUMNS 512
#define THIN_MAX_DEPTH 16384 // beyond this, the small blocks would cost accuracy

typedef struct gemm_block {
  const gemm *g;
  const gemm_kernels *kernels;
  int64_t size; // of an element
  int64_t rows, first_column, end_column;
  const char *a, *b;
  char *c;
} gemm_block;

tn_type gemm_type(tn_type type) {
  if (tn_type_size(type) >= 4) return type;
  return type_is_float(type) ? TN_TYPE_F32 : TN_TYPE_I32;
}

cpu_walk gemm_axis(int64_t count, int64_t stride) {
  return cpu_walk_create(SHAPE(count), 1, &(cpu_strides){{stride}});
}

static bool is_thin(const gemm *g) { return g->rows <= THIN_ROWS && g->depth.count <= THIN_MAX_DEPTH; }
static int64_t panel_columns(const gemm *g) { return TILE_ROW_BYTES / (int64_t)tn_type_size(g->type); }

static int64_t block_columns(const gemm *g) {
  if (is_thin(g)) return THIN_BLOCK_COLUMNS;
  int64_t panels = divide_up(g->columns.count, panel_columns(g));
  return divide_up(panels, divide_up(panels, BLOCK_PANELS)) * panel_columns(g);
}

size_t gemm_buffer_bytes(const gemm *g) {
  if (is_thin(g)) return 0;
  return (size_t)(min_i64(round_up(g->columns.count, panel_columns(g)), BLOCK_PANELS * panel_columns(g)) *
                  min_i64(g->depth.count, BLOCK_DEPTH)) *
         tn_type_size(g->type);
}

static void list_offsets(const cpu_walk *walk, int64_t begin, int64_t count, int64_t *offsets) {
  for (cpu_span run = cpu_walk_first(walk, begin, begin + count); run.length; cpu_walk_next(walk, &run))
    for (int64_t i = 0; i < run.length; i++) *offsets++ = run.offsets[0] + i * cpu_walk_step(walk, 0);
}

ALWAYS_INLINE void pack_sized(int64_t size, char *restrict panel, const char *restrict b,
                              const int64_t *restrict row_offsets, int64_t depth,
                              const int64_t *restrict column_offsets) {
  int64_t width = TILE_ROW_BYTES / size;
  bool is_dense = true;
  for (int64_t i = 1; i < width; i++) is_dense &= column_offsets[i] == column_offsets[0] + i;
  for (int64_t k = 0; k < depth; k++, panel += TILE_ROW_BYTES) {
    const char *row = b + row_offsets[k] * size;
    if (is_dense)
      memcpy(panel, row + column_offsets[0] * size, TILE_ROW_BYTES);
    else
      for (int64_t i = 0; i < width; i++)
        memcpy(panel + i * size, row + column_offsets[i] * size, (size_t)size);
  }
}

// Columns past the end repeat the first one; what they give is dropped.
static void pack_panel(const gemm_block *block, char *panel, int64_t column, const int64_t *row_offsets,
                       int64_t depth) {
  int64_t column_offsets[MAX_PANEL_COLUMNS] = {0};
  list_offsets(&block->g->columns, column, min_i64(panel_columns(block->g), block->end_column - column),
               column_offsets);
  if (block->size == 4)
    pack_sized(4, panel, block->b, row_offsets, depth, column_offsets);
  else
    pack_sized(8, panel, block->b, row_offsets, depth, column_offsets);
}

static void multiply_edge_tile(const gemm_block *block, int64_t depth, const void *const *a_rows,
                               const char *panel, char *c, int64_t rows, int64_t columns) {
  _Alignas(TILE_ROW_BYTES) char tile[TILE_ROWS][TILE_ROW_BYTES] = {0};
  int64_t pitch = block->g->columns.count * block->size;
  for (int64_t r = 0; r < rows; r++) memcpy(tile[r], c + r * pitch, (size_t)(columns * block->size));
  block->kernels->tile(depth, a_rows, panel, tile, TILE_ROW_BYTES / block->size);
  for (int64_t r = 0; r < rows; r++) memcpy(c + r * pitch, tile[r], (size_t)(columns * block->size));
}

static void multiply_panels(const gemm_block *block, int64_t first_k, int64_t depth, const char *panels) {
  const gemm *g = block->g;
  int64_t width = panel_columns(g);
  for (int64_t row = 0; row < block->rows; row += TILE_ROWS) {
    int64_t rows = min_i64(TILE_ROWS, block->rows - row);
    const void *a_rows[TILE_ROWS];
    for (int64_t r = 0; r < TILE_ROWS; r++)
      a_rows[r] = block->a + ((row + min_i64(r, rows - 1)) * g->depth.count + first_k) * block->size;
    const char *panel = panels;
    for (int64_t column = block->first_column; column < block->end_column; column += width) {
      int64_t columns = min_i64(width, block->end_column - column);
      char *c = block->c + (row * g->columns.count + column) * block->size;
      if (rows == TILE_ROWS && columns == width)
        block->kernels->tile(depth, a_rows, panel, c, g->columns.count);
      else
        multiply_edge_tile(block, depth, a_rows, panel, c, rows, columns);
      panel += depth * TILE_ROW_BYTES;
    }
  }
}

static void multiply_packed(const gemm_block *block, char *panels) {
  const gemm *g = block->g;
  int64_t row_offsets[BLOCK_DEPTH];
  for (int64_t k = 0; k < g->depth.count; k += BLOCK_DEPTH) {
    int64_t depth = min_i64(BLOCK_DEPTH, g->depth.count - k);
    list_offsets(&g->depth, k, depth, row_offsets);
    for (int64_t column = block->first_column; column < block->end_column; column += panel_columns(g))
      pack_panel(block, panels + (column - block->first_column) * depth * block->size, column, row_offsets,
                 depth);
    multiply_panels(block, k, depth, panels);
  }
}

static void multiply_thin(const gemm_block *block) {
  const gemm *g = block->g;
  int64_t row_offsets[THIN_BLOCK_DEPTH];
  for (int64_t k = 0; k < g->depth.count; k += THIN_BLOCK_DEPTH) {
    int64_t depth = min_i64(THIN_BLOCK_DEPTH, g->depth.count - k);
    list_offsets(&g->depth, k, depth, row_offsets);
    for (cpu_span run = cpu_walk_first(&g->columns, block->first_column, block->end_column); run.length;
         cpu_walk_next(&g->columns, &run))
      for (int64_t row = 0; row < block->rows; row++)
        block->kernels->row(depth, block->a + (row * g->depth.count + k) * block->size,
                            block->b + run.offsets[0] * block->size, row_offsets,
                            cpu_walk_step(&g->columns, 0),
                            block->c + (row * g->columns.count + run.position) * block->size, run.length);
  }
}

static void multiply_block(const gemm *g, int64_t rows, int64_t column, const void *a, const void *b, void *c,
                           void *buffer) {
  int64_t size = (int64_t)tn_type_size(g->type);
  int64_t end_column = min_i64(column + block_columns(g), g->columns.count);
  gemm_block block = {g, gemm_kernels_for(g->type), size, rows, column, end_column, a, b, c};
  for (int64_t row = 0; row < rows; row++)
    memset(block.c + (row * g->columns.count + column) * size, 0, (size_t)((end_column - column) * size));
  if (is_thin(g))
    multiply_thin(&block);
  else
    multiply_packed(&block, buffer);
}

void gemm_rows(const gemm *g, int64_t rows, const void *a, const void *b, void *c, void *buffer) {
  for (int64_t column = 0; column < g->columns.count; column += block_columns(g))
    multiply_block(g, rows, column, a, b, c, buffer);
}

typedef struct gemm_job {
  const gemm *g;
  const cpu_walk *batches;
  const void *a, *b;
  void *c;
  int64_t block_rows, row_blocks, column_blocks;
} gemm_job;

static void multiply_blocks(const void *context, int64_t begin, int64_t end, void *buffer) {
  const gemm_job *job = context;
  const gemm *g = job->g;
  for (int64_t i = begin; i < end; i++) {
    int64_t column = i % job->column_blocks * block_columns(g);
    int64_t row = i / job->column_blocks % job->row_blocks * job->block_rows;
    int64_t batch = i / job->column_blocks / job->row_blocks;
    multiply_block(g, min_i64(job->block_rows, g->rows - row), column,
                   cpu_at(job->a, g->type, cpu_walk_offset(job->batches, 0, batch) + row * g->depth.count),
                   cpu_at(job->b, g->type, cpu_walk_offset(job->batches, 1, batch)),
                   cpu_at(job->c, g->type, (batch * g->rows + row) * g->columns.count), buffer);
  }
}

void gemm_batches(const cpu_task *task, const gemm *g, const cpu_walk *batches, const void *a, const void *b,
                  void *c) {
  gemm_job job = {g, batches, a, b, c, .column_blocks = divide_up(g->columns.count, block_columns(g))};
  // Each block of rows packs B again, so rows are split only as far as it takes to occupy the threads.
  int64_t threads = thread_pool_size(task->threads);
  int64_t splits = divide_up(threads > 1 ? 2 * threads : 1, batches->count * job.column_blocks);
  job.block_rows = max_i64(MIN_BLOCK_ROWS, round_up(divide_up(g->rows, splits), TILE_ROWS));
  job.row_blocks = divide_up(g->rows, job.block_rows);
  int64_t block_cost = min_i64(g->columns.count, block_columns(g)) * g->depth.count;
  cpu_parallel(task, (cpu_loop){batches->count * job.row_blocks * job.column_blocks,
                                block_cost * divide_up(min_i64(g->rows, MIN_BLOCK_ROWS), TILE_ROWS),
                                gemm_buffer_bytes(g), multiply_blocks, &job});
}
