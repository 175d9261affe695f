#include "units/cpu/fast/product.h"

#ifdef TENON_ONEDNN
#include "base/simd.h"
#include "ir/constant.h"
#include "units/cpu/fast/product_code.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

// Below this many multiplications, the portable kernel has finished before oneDNN has started.
#define FEWEST_PRODUCTS 2048
// In a block, where that start may be paid on every trip, a matrix product must also outweigh it.
#define FEWEST_REPEATED_PRODUCTS 65536
// Below this many, one thread has finished before the others have started.
#define FEWEST_SHARED_PRODUCTS 100000
// oneDNN shares a description, of some hundred kilobytes, only once it has made the code. So only this many
// products leave their code to jobs. Those of a longer model mostly repeat.
#define MOST_WAITING_PRODUCTS 64
// Without instructions for dot products, two products of bytes are summed in 16 bits, which then saturate.
#define LARGEST_SAFE_WEIGHT 64

typedef struct weight_scan {
  const ir_graph *graph;
  ir_value weights;
} weight_scan;

// The result is a bool: whether all are safe.
static tn_status scan_weights(const cpu_task *task) {
  const weight_scan *scan = task->context;
  const void *data;
  TRY(ir_constant_compute(scan->graph, scan->weights, task->scratch, &data));
  int64_t at = 0, count = ir_elements(scan->graph, scan->weights);
  while (at < count && abs(((const int8_t *)data)[at]) <= LARGEST_SAFE_WEIGHT) at++;
  *(bool *)task->out = at == count;
  return TN_OK;
}

// These sets of instructions are those of x86.
static bool has_isa(dnnl_cpu_isa_t isa) {
  return SIMD_X86 && (onednn_get()->get_effective_cpu_isa() & isa) == isa;
}

bool product_takes_bytes(ir_graph *g, ir_value left, ir_value right) {
  if (!onednn_get() || !has_isa(dnnl_cpu_isa_sse41)) return false;
  if (has_isa(has_isa(dnnl_cpu_isa_avx512_core) ? dnnl_cpu_isa_avx512_core_vnni : dnnl_cpu_isa_avx2_vnni))
    return true;
  if (ir_type(g, left) != TN_TYPE_U8) return false; // there, signed ones make oneDNN halve the weights
  bool is_small = false;
  cpu_run_task(&(cpu_task){.out = &is_small, .context = &(weight_scan){g, right}}, scan_weights);
  return is_small;
}

static void clamp(float *x, int64_t count, float low, float high) {
  for (int64_t i = 0; i < count; i++) x[i] = x[i] <= low ? low : x[i] > high ? high : x[i];
}

static int list_arguments(const fast_product *product, const fast_step *step, const fast_call *call,
                          const int32_t *zero, onednn_argument *arguments) {
  static const int roles[PRODUCT_OPERANDS] = {
      [PRODUCT_LEFT] = DNNL_ARG_SRC,
      [PRODUCT_RIGHT] = DNNL_ARG_WEIGHTS,
      [PRODUCT_BIAS] = DNNL_ARG_BIAS,
      [PRODUCT_RESIDUAL] = DNNL_ARG_ATTR_MULTIPLE_POST_OP(0) | DNNL_ARG_SRC_1,
      [PRODUCT_ZERO] = DNNL_ARG_ATTR_ZERO_POINTS | DNNL_ARG_SRC,
      [PRODUCT_LEFT_SCALE] = DNNL_ARG_ATTR_SCALES | DNNL_ARG_SRC,
      [PRODUCT_RIGHT_SCALE] = DNNL_ARG_ATTR_SCALES | DNNL_ARG_WEIGHTS};
  int count = 0;
  arguments[count++] = (onednn_argument){DNNL_ARG_DST, product->result, call->out};
  for (int i = 0; i < PRODUCT_OPERANDS; i++)
    if (step->in[i].buffer)
      arguments[count++] =
          (onednn_argument){roles[i], product->layouts[i], i == PRODUCT_ZERO ? zero : call->in[i]};
  if (product->packed) arguments[1 + PRODUCT_RIGHT].layout = product->packed;
  return count;
}

// oneDNN's clamps turn NaN into a number. So where one may have done that, the product is made again without.
static tn_status run_keeping_nan(const fast_product *product, const fast_step *step, const fast_call *call,
                                 const onednn_argument *arguments, int count) {
  dnnl_primitive_t plain = NULL;
  TRY(product_code_without_clamp(product, &plain));
  tn_status status = onednn_execute(plain, arguments, count, product->threads, NULL);
  onednn_get()->primitive_destroy(plain);
  clamp(call->out, shape_elements(&step->out.shape), product->form.low, product->form.high);
  return status;
}

static int64_t depth_of(const ir_graph *g, const product_form *form) {
  const ir_node *anchor = ir_at(g, form->anchor);
  const tn_shape *right = ir_shape(g, anchor->operands[1]);
  return anchor->op == IR_CONV ? shape_span(right, 1, right->rank) : right->dims[right->rank - 2];
}

static tn_status run_product(const fast_step *step, const fast_call *call) {
  const fast_product *product = step->detail;
  const fast_view *zero_point = &step->in[PRODUCT_ZERO];
  int32_t zero = zero_point->buffer ? (int32_t)type_read_int(zero_point->type, call->in[PRODUCT_ZERO], 0) : 0;
  onednn_argument arguments[ONEDNN_MAX_ARGUMENTS];
  int count = list_arguments(product, step, call, &zero, arguments);
  arguments[count] = (onednn_argument){DNNL_ARG_SCRATCHPAD, product->scratch, call->scratch};
  if (product->type == TN_TYPE_I32)
    return onednn_execute_exactly(product->code, arguments, count + (step->scratch != NULL), product->threads,
                                  depth_of(product->graph, &product->form));
  bool met_nan;
  TRY(onednn_execute(product->code, arguments, count + (step->scratch != NULL), product->threads, &met_nan));
  if (!met_nan || !product->form.clamps || product->form.quantises) return TN_OK;
  return run_keeping_nan(product, step, call, arguments, count);
}

static tn_status pack_weights(const void *packer, const void *dense, void *packed) {
  return product_pack(packer, dense, packed);
}

static tn_status run_packing(const fast_step *step, const fast_call *call) {
  return product_pack(step->detail, call->in[0], call->out);
}

static fast_view packed_weights(fast_builder *b, const fast_product *product) {
  static const fast_kernel kernel = {"pack weights", run_packing};
  const ir_node *node = ir_at(b->graph, product->form.right);
  size_t bytes = onednn_get()->memory_desc_get_size(product->packed);
  if (!node->is_constant) {
    fast_order order = fast_row_major();
    fast_view dense = fast_view_in(b, product->form.right, &order);
    fast_view packed = {fast_new_buffer(b, FAST_HEAP, bytes), node->type, node->shape};
    fast_add_step(b, &kernel, &dense, 1, &packed)->detail = product;
    return packed;
  }
  fast_buffer *buffer = fast_weight(b, product->form.right, product_weights_key(product), bytes);
  buffer->pack = pack_weights;
  buffer->packer = product;
  return (fast_view){buffer, node->type, node->shape};
}

static fast_view operand_view(fast_builder *b, const fast_product *product, int which,
                              const fast_order *images) {
  ir_value operand = product_operand(&product->form, which);
  fast_order dense = fast_row_major();
  if (which == PRODUCT_RIGHT && product->packed) return packed_weights(b, product);
  if (!operand) return (fast_view){0};
  if (which != PRODUCT_LEFT && which != PRODUCT_RESIDUAL) return fast_view_in(b, operand, &dense);
  if (!product->is_blocked) return fast_view_in(b, operand, images);
  return ir_dim(b->graph, operand, 1) < FAST_BLOCK ? fast_view_in(b, operand, &dense)
                                                   : fast_blocked_view_of(b, operand);
}

static void emit_product(fast_builder *b, ir_value v, void *match) {
  static const fast_kernel kernel = {"product", run_product};
  const fast_product *product = match;
  const ir_node *anchor = ir_at(b->graph, product->form.anchor);
  fast_order order = anchor->op == IR_CONV ? fast_order_with_inner(anchor->shape.rank, 1) : fast_row_major();
  fast_view in[PRODUCT_OPERANDS] = {0};
  for (int i = 0; i < PRODUCT_OPERANDS; i++) in[i] = operand_view(b, product, i, &order);
  for (size_t i = product->form.inner.count; i-- > 0;)
    ARRAY_PUSH(b->memory, b->pending, product->form.inner.items[i]);
  fast_view *out = product->is_blocked ? &b->values[v].blocked : &b->values[v].view;
  *out = product->is_blocked ? fast_blocked_tensor_for(b, v) : fast_tensor_for(b, v, &order);
  fast_step *step = fast_add_step(b, &kernel, in, PRODUCT_OPERANDS, out);
  step->detail = product;
  step->name = arena_format(b->memory, "%s%s, oneDNN %s", in[PRODUCT_LEFT].type == TN_TYPE_F32 ? "" : "int8 ",
                            ir_node_name(anchor), product->method);
  size_t scratch = onednn_get()->memory_desc_get_size(product->scratch);
  if (scratch) fast_add_scratch(b, step, scratch);
}

static double count_products(const ir_graph *g, const product_form *form) {
  return (double)depth_of(g, form) * (double)ir_elements(g, form->anchor);
}

static bool suits_onednn(const ir_graph *g, const product_form *form) {
  const ir_node *anchor = ir_at(g, form->anchor);
  ir_value right = anchor->operands[1];
  for (int i = 0; anchor->op == IR_CONV && i < anchor->shape.rank - 2; i++)
    if (anchor->conv.before[i] < 0 || anchor->conv.after[i] < 0) return false;
  if (anchor->type == TN_TYPE_I32 && depth_of(g, form) > ONEDNN_DEEPEST_EXACT) return false;
  int64_t largest =
      max_i64(ir_elements(g, form->anchor), max_i64(ir_elements(g, form->left), ir_elements(g, right)));
  int fewest = anchor->scope && anchor->op == IR_MATMUL ? FEWEST_REPEATED_PRODUCTS : FEWEST_PRODUCTS;
  return count_products(g, form) >= fewest && largest <= INT32_MAX / 4 &&
         anchor->shape.rank <= DNNL_MAX_NDIMS && (!form->clamps || onednn_notices_nan());
}

static bool suits_blocks(const fast_builder *b, const product_form *form) {
  const ir_node *conv = ir_at(b->graph, form->anchor);
  int64_t channels = ir_dim(b->graph, form->left, 1);
  return b->prefers_blocks && !has_isa(dnnl_cpu_isa_avx512_core) && conv->op == IR_CONV &&
         conv->shape.rank == 4 && ir_type(b->graph, form->left) == TN_TYPE_F32 &&
         conv->shape.dims[1] % FAST_BLOCK == 0 && (channels % FAST_BLOCK == 0 || channels < FAST_BLOCK);
}

// NULL if oneDNN has no fast way.
static fast_product *add_product(fast_builder *b, ir_value v, const product_form *form, bool is_blocked) {
  fast_program *program = b->program;
  fast_product *product = ARENA_NEW(b->memory, fast_product, 1);
  thread_pool *threads =
      count_products(b->graph, form) < FEWEST_SHARED_PRODUCTS ? NULL : program->options.threads;
  *product = (fast_product){b->graph, *form, ir_type(b->graph, v), threads, is_blocked};
  ARRAY_PUSH(b->memory, program->products, product);
  if (product_choose_method(product)) {
    // If this fails, its job tries again and reports it.
    if (program->products.count > MOST_WAITING_PRODUCTS) (void)fast_product_make_code(product);
    return product;
  }
  fast_product_destroy(program->products.items[--program->products.count]);
  return NULL;
}

static fast_product *find_product(fast_builder *b, ir_value v, bool finds_bytes) {
  product_form form;
  if (!product_form_match(b, v, finds_bytes, &form) || !suits_onednn(b->graph, &form) ||
      fast_is_packed_product(b, form.anchor) || !onednn_get())
    return NULL;
  fast_product *blocked = suits_blocks(b, &form) ? add_product(b, v, &form, true) : NULL;
  return blocked ? blocked : add_product(b, v, &form, false);
}

bool fast_match_product(fast_builder *b, ir_value v) {
  fast_product *product =
      b->program->options.precision == TN_PRECISION_INT8 ? find_product(b, v, true) : NULL;
  if (!product) product = find_product(b, v, false);
  if (!product) return false;
  for (int i = 0; i < PRODUCT_OPERANDS; i++)
    if (product_operand(&product->form, i)) fast_need(b, v, product_operand(&product->form, i));
  b->values[v].emit = emit_product;
  b->values[v].match = product;
  return true;
}

#else

bool product_takes_bytes(ir_graph *g, ir_value left, ir_value right) {
  (void)g, (void)left, (void)right;
  return false;
}

bool fast_match_product(fast_builder *b, ir_value v) {
  (void)b, (void)v;
  return false;
}

tn_status fast_product_make_code(fast_product *product) {
  (void)product;
  return TN_OK;
}

void fast_product_destroy(fast_product *product) { (void)product; }

#endif
