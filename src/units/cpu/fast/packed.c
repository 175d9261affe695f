// Products by weights of 4 or 8 bits, which are unpacked in registers. With few rows, a product's time is
// that of reading its weights.
#include "ir/analysis/packed.h"

#include "units/cpu/fast/builder.h"
#include "units/cpu/fast/vectors.h"

#include <string.h>

// With more, fp32 weights on oneDNN are faster.
#define FEW_ROWS 32

enum { LEFT, CODES, SCALES, ZEROS, OPERANDS };

typedef struct packed_product {
  packed_weights weights;
  int64_t rows;
  float zeros[PACKED_GROUP];
} packed_product;

// A table with a row for each column of the product.
typedef struct table_form {
  int64_t rows, words; // of four bytes, in a row
  tn_type type;        // TN_TYPE_NONE if they are taken as they are, and not made fp32
} table_form;

// Each group's columns lie side by side, a word at a time.
static tn_status interleave(const void *packer, const void *dense, void *packed) {
  const table_form *form = packer;
  uint32_t *to = packed;
  for (int64_t first = 0; first < form->rows; first += PACKED_GROUP)
    for (int64_t word = 0; word < form->words; word++)
      for (int64_t row = first; row < first + PACKED_GROUP; row++, to++) {
        int64_t at = row * form->words + word;
        if (row >= form->rows)
          *to = 0;
        else if (form->type && form->type != TN_TYPE_F32)
          type_convert(TN_TYPE_F32, to, form->type, cpu_at(dense, form->type, at), 1);
        else
          memcpy(to, (const char *)dense + at * 4, sizeof *to);
      }
  return TN_OK;
}

static fast_view table_view(fast_builder *b, ir_value table, table_form form) {
  int64_t count = round_up(form.rows, PACKED_GROUP) * form.words;
  hash128 key =
      hash_bytes(hash_string(ir_at(b->graph, table)->key, "interleaved"), &form.words, sizeof form.words);
  fast_buffer *buffer = fast_weight(b, table, key, (uint64_t)count * 4);
  buffer->pack = interleave;
  buffer->packer = arena_copy(b->memory, &form, sizeof form);
  return (fast_view){buffer, TN_TYPE_F32, {1, {count}}};
}

typedef struct packed_job {
  const packed_product *product;
  const fast_call *call;
} packed_job;

static void multiply_groups(void *context, int64_t begin, int64_t end, int worker) {
  (void)worker;
  const packed_job *job = context;
  const packed_weights *w = &job->product->weights;
  const void *const *in = job->call->in;
  int64_t blocks = w->depth / w->block, groups = divide_up(w->columns, PACKED_GROUP);
  for (int64_t item = begin; item < end; item++) {
    int64_t first_row = item / groups * FEW_ROWS, first = item % groups * PACKED_GROUP;
    packed_group group = {(const uint32_t *)in[CODES] + first * (w->depth * w->bits / 32),
                          (const float *)in[SCALES] + first * blocks,
                          w->zeros ? (const float *)in[ZEROS] + first * blocks : job->product->zeros,
                          w->zeros ? PACKED_GROUP : 0,
                          w->depth,
                          w->block,
                          min_i64(PACKED_GROUP, w->columns - first),
                          w->bits};
    vector_kernels_get()->packed(&group, min_i64(FEW_ROWS, job->product->rows - first_row),
                                 (const float *)in[LEFT] + first_row * w->depth,
                                 (float *)job->call->out + first_row * w->columns + first, w->columns);
  }
}

static tn_status run_packed(const fast_step *step, const fast_call *call) {
  const packed_product *p = step->detail;
  parallel_for(call->program->options.threads,
               divide_up(p->weights.columns, PACKED_GROUP) * divide_up(p->rows, FEW_ROWS),
               fast_grain(p->weights.depth * min_i64(p->rows, FEW_ROWS)), multiply_groups,
               &(packed_job){p, call});
  return TN_OK;
}

static void emit_packed(fast_builder *b, ir_value v, void *match) {
  static const fast_kernel kernel = {"packed matmul", run_packed};
  const ir_graph *g = b->graph;
  const packed_weights *w = &((packed_product *)match)->weights;
  fast_order dense = fast_row_major();
  int64_t blocks = w->depth / w->block;
  fast_view in[OPERANDS] = {fast_view_in(b, ir_at(g, v)->operands[0], &dense)};
  in[CODES] = table_view(b, w->bytes, (table_form){w->columns, w->depth * w->bits / 32});
  in[SCALES] = table_view(b, w->scales, (table_form){w->columns, blocks, ir_type(g, w->scales)});
  if (w->zeros) in[ZEROS] = table_view(b, w->zeros, (table_form){w->columns, blocks, ir_type(g, w->zeros)});
  b->values[v].view = fast_tensor_for(b, v, &dense);
  fast_add_step(b, &kernel, in, w->zeros ? OPERANDS : ZEROS, &b->values[v].view)->detail = match;
}

static bool match_packed(const fast_builder *b, ir_value v, packed_product *p) {
  const ir_node *node = ir_at(b->graph, v);
  if (node->op != IR_MATMUL || node->type != TN_TYPE_F32) return false;
  p->rows = shape_span(&node->shape, 0, node->shape.rank - 1);
  // A decoder's prompts keep them packed too, or it would hold its weights twice.
  return (p->rows <= FEW_ROWS || b->program->options.is_decoder) &&
         packed_weights_match(b->graph, node->operands[1], &p->weights) &&
         p->weights.block * p->weights.bits % 32 == 0;
}

bool fast_is_packed_product(const fast_builder *b, ir_value v) {
  return match_packed(b, v, &(packed_product){0});
}

bool fast_match_packed(fast_builder *b, ir_value v) {
  packed_product p;
  if (!match_packed(b, v, &p)) return false;
  for (int i = 0; i < PACKED_GROUP; i++) p.zeros[i] = (float)p.weights.zero;
  fast_need(b, v, ir_at(b->graph, v)->operands[0]);
  b->values[v].emit = emit_packed;
  b->values[v].match = arena_copy(b->memory, &p, sizeof p);
  return true;
}
