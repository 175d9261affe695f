#include "units/cpu/fast/product.h"

#ifdef TENON_ONEDNN
#include "units/cpu/fast/product_code.h"

#include <math.h>
#include <string.h>

#define DNNL_TRY(call)                                 \
  do {                                                 \
    dnnl_status_t try_status = (call);                 \
    if (try_status != dnnl_success) return try_status; \
  } while (0)

static dnnl_data_type_t type_for(tn_type type) {
  static const dnnl_data_type_t types[TYPE_COUNT] = {
      [TN_TYPE_F32] = dnnl_f32, [TN_TYPE_I32] = dnnl_s32, [TN_TYPE_U8] = dnnl_u8, [TN_TYPE_I8] = dnnl_s8};
  return types[type];
}

// Dense, with one axis innermost.
static dnnl_status_t lay_out(dnnl_memory_desc_t *layout, tn_type type, const tn_shape *shape, int inner) {
  int64_t strides[TN_MAX_RANK];
  plan_strides(shape, (plan_layout){inner, shape->dims[inner]}, strides);
  return onednn_get()->memory_desc_create_with_strides(layout, shape->rank, shape->dims, type_for(type),
                                                       strides);
}

static dnnl_status_t lay_out_right(fast_product *p, const tn_shape *shape, int inner) {
  const ir_node *right = ir_at(p->graph, p->form.right);
  DNNL_TRY(lay_out(&p->layouts[PRODUCT_RIGHT], right->type, shape, inner));
  if (!right->is_constant && ir_at(p->graph, p->form.anchor)->op != IR_CONV) return dnnl_success;
  return onednn_get()->memory_desc_create_with_tag(&p->any_layout, shape->rank, shape->dims,
                                                   type_for(right->type), dnnl_format_tag_any);
}

static dnnl_status_t lay_out_image(const fast_product *p, dnnl_memory_desc_t *layout, tn_type type,
                                   const tn_shape *shape) {
  if (!p->is_blocked) return lay_out(layout, type, shape, 1);
  return onednn_get()->memory_desc_create_with_tag(layout, shape->rank, shape->dims, type_for(type),
                                                   shape->dims[1] < FAST_BLOCK ? dnnl_nchw : dnnl_nChw8c);
}

static dnnl_status_t lay_out_conv(fast_product *p, const ir_node *conv) {
  const ir_graph *g = p->graph;
  tn_shape weights = *ir_shape(g, conv->operands[1]);
  if (conv->conv.groups > 1) {
    memmove(weights.dims + 1, weights.dims, (size_t)weights.rank++ * sizeof *weights.dims);
    weights.dims[0] = conv->conv.groups;
    weights.dims[1] /= conv->conv.groups;
  }
  DNNL_TRY(lay_out_right(p, &weights, weights.rank - 1));
  DNNL_TRY(lay_out_image(p, &p->layouts[PRODUCT_LEFT], ir_type(g, p->form.left), ir_shape(g, p->form.left)));
  if (p->form.bias) DNNL_TRY(lay_out(&p->layouts[PRODUCT_BIAS], TN_TYPE_F32, SHAPE(conv->shape.dims[1]), 0));
  if (p->form.residual) DNNL_TRY(lay_out_image(p, &p->layouts[PRODUCT_RESIDUAL], TN_TYPE_F32, &conv->shape));
  return lay_out_image(p, &p->result, p->type, &conv->shape);
}

// Batches that share one right operand are more rows of the left.
static dnnl_status_t lay_out_matmul(fast_product *p, const ir_node *matmul) {
  const ir_graph *g = p->graph;
  tn_shape left = *ir_shape(g, matmul->operands[0]), right = *ir_shape(g, matmul->operands[1]);
  tn_shape result = matmul->shape;
  int64_t depth = left.dims[left.rank - 1], columns = right.dims[right.rank - 1];
  if (shape_elements(&right) == depth * columns && !p->form.transposes_left) {
    left = *SHAPE(shape_elements(&left) / depth, depth);
    right = *SHAPE(depth, columns);
    result = *SHAPE(left.dims[0], columns);
  }
  int last = result.rank - 1;
  tn_shape bias = result;
  for (int axis = 0; axis < last; axis++) bias.dims[axis] = 1;
  DNNL_TRY(lay_out_right(p, &right, last - p->form.transposes_right));
  DNNL_TRY(
      lay_out(&p->layouts[PRODUCT_LEFT], ir_type(g, p->form.left), &left, last - p->form.transposes_left));
  if (p->form.bias) DNNL_TRY(lay_out(&p->layouts[PRODUCT_BIAS], TN_TYPE_F32, &bias, last));
  if (p->form.residual) DNNL_TRY(lay_out(&p->layouts[PRODUCT_RESIDUAL], TN_TYPE_F32, &result, last));
  return lay_out(&p->result, p->type, &result, last);
}

static dnnl_status_t lay_out_all(fast_product *p) {
  const ir_node *anchor = ir_at(p->graph, p->form.anchor);
  for (int i = PRODUCT_ZERO; i < PRODUCT_OPERANDS; i++) {
    ir_value v = product_operand(&p->form, i);
    if (v)
      DNNL_TRY(lay_out(&p->layouts[i], i == PRODUCT_ZERO ? TN_TYPE_I32 : TN_TYPE_F32,
                       SHAPE(ir_elements(p->graph, v)), 0));
  }
  return anchor->op == IR_CONV ? lay_out_conv(p, anchor) : lay_out_matmul(p, anchor);
}

static dnnl_status_t add_maps(const fast_product *p, bool clamps, dnnl_post_ops_t maps) {
  const onednn *api = onednn_get();
  const product_form *form = &p->form;
  if (form->residual)
    DNNL_TRY(api->post_ops_append_binary(maps, dnnl_binary_add, p->layouts[PRODUCT_RESIDUAL]));
  if (clamps && form->low == 0 && form->high == INFINITY)
    DNNL_TRY(api->post_ops_append_eltwise(maps, dnnl_eltwise_relu, 0, 0));
  else if (clamps)
    DNNL_TRY(api->post_ops_append_eltwise(maps, dnnl_eltwise_clip, form->low, form->high));
  if (!form->quantises) return dnnl_success;
  // Storing a byte rounds and saturates. An odd offset would turn ties the other way, so it is added last.
  bool is_even = fmodf(form->offset, 2) == 0;
  DNNL_TRY(
      api->post_ops_append_eltwise(maps, dnnl_eltwise_linear, 1 / form->step, is_even ? form->offset : 0));
  if (is_even) return dnnl_success;
  DNNL_TRY(api->post_ops_append_eltwise(maps, dnnl_eltwise_round, 0, 0));
  return api->post_ops_append_eltwise(maps, dnnl_eltwise_linear, 1, form->offset);
}

// The bits of the weights' axes along which the channels lie.
static int channel_mask(const ir_node *anchor) {
  if (anchor->op == IR_MATMUL) return 2;
  return anchor->conv.groups > 1 ? 3 : 1;
}

static dnnl_status_t add_scales(const fast_product *p, dnnl_primitive_attr_t attributes) {
  const onednn *api = onednn_get();
  const product_form *form = &p->form;
  if (form->zero) DNNL_TRY(api->primitive_attr_set_zero_points_mask(attributes, DNNL_ARG_SRC, 0));
  if (form->left_scale) DNNL_TRY(api->primitive_attr_set_scales_mask(attributes, DNNL_ARG_SRC, 0));
  if (!form->right_scale) return dnnl_success;
  int mask = ir_elements(p->graph, form->right_scale) > 1 ? channel_mask(ir_at(p->graph, form->anchor)) : 0;
  return api->primitive_attr_set_scales_mask(attributes, DNNL_ARG_WEIGHTS, mask);
}

static dnnl_status_t describe_anchor(const fast_product *p, const_dnnl_primitive_attr_t attributes,
                                     dnnl_primitive_desc_t *description) {
  const onednn *api = onednn_get();
  const ir_node *anchor = ir_at(p->graph, p->form.anchor);
  const_dnnl_memory_desc_t left = p->layouts[PRODUCT_LEFT], bias = p->layouts[PRODUCT_BIAS];
  const_dnnl_memory_desc_t right = p->any_layout ? p->any_layout : p->layouts[PRODUCT_RIGHT];
  if (p->packed) right = p->packed;
  if (anchor->op == IR_MATMUL)
    return api->matmul_primitive_desc_create(description, api->engine, left, right, bias, p->result,
                                             attributes);
  dnnl_dims_t stride = {0}, gaps = {0}, before = {0}, after = {0};
  for (int i = 0; i < anchor->shape.rank - 2; i++) {
    stride[i] = anchor->conv.stride[i];
    gaps[i] = anchor->conv.dilation[i] - 1;
    before[i] = anchor->conv.before[i];
    after[i] = anchor->conv.after[i];
  }
  return api->convolution_forward_primitive_desc_create(description, api->engine, dnnl_forward_inference,
                                                        dnnl_convolution_direct, left, right, bias, p->result,
                                                        stride, gaps, before, after, attributes);
}

static dnnl_status_t describe_with(const fast_product *p, bool is_usual, dnnl_primitive_attr_t attributes,
                                   dnnl_post_ops_t maps, dnnl_primitive_desc_t *description) {
  const onednn *api = onednn_get();
  DNNL_TRY(add_maps(p, is_usual && p->form.clamps, maps));
  DNNL_TRY(api->primitive_attr_set_post_ops(attributes, maps));
  DNNL_TRY(api->primitive_attr_set_fpmath_mode(attributes, dnnl_fpmath_mode_strict));
  if (is_usual) DNNL_TRY(api->primitive_attr_set_scratchpad_mode(attributes, dnnl_scratchpad_mode_user));
  DNNL_TRY(add_scales(p, attributes));
  return describe_anchor(p, attributes, description);
}

static dnnl_status_t describe(const fast_product *p, bool is_usual, dnnl_primitive_desc_t *description) {
  const onednn *api = onednn_get();
  dnnl_primitive_attr_t attributes = NULL;
  dnnl_post_ops_t maps = NULL;
  int threads_before = onednn_swap_threads(thread_pool_size(p->threads));
  dnnl_status_t status = api->primitive_attr_create(&attributes);
  if (status == dnnl_success) status = api->post_ops_create(&maps);
  if (status == dnnl_success) status = describe_with(p, is_usual, attributes, maps, description);
  onednn_swap_threads(threads_before);
  if (maps) api->post_ops_destroy(maps);
  if (attributes) api->primitive_attr_destroy(attributes);
  return status;
}

bool product_choose_method(fast_product *p) {
  const onednn *api = onednn_get();
  if (lay_out_all(p) != dnnl_success || describe(p, true, &p->description) != dnnl_success ||
      api->primitive_desc_query(p->description, dnnl_query_impl_info_str, 0, (void *)&p->method) !=
          dnnl_success)
    return false;
  if (p->any_layout) p->packed = api->primitive_desc_query_md(p->description, dnnl_query_weights_md, 0);
  p->scratch = api->primitive_desc_query_md(p->description, dnnl_query_scratchpad_md, 0);
  return strncmp(p->method, "ref", 3) != 0;
}

// Takes the status of making the description, which it destroys.
static tn_status make_code(dnnl_status_t status, dnnl_primitive_desc_t description, dnnl_primitive_t *code) {
  if (status == dnnl_success) status = onednn_get()->primitive_create(code, description);
  if (description) onednn_get()->primitive_desc_destroy(description);
  return onednn_check(status, "make a product's code");
}

tn_status product_code_without_clamp(const fast_product *p, dnnl_primitive_t *code) {
  dnnl_primitive_desc_t description = NULL;
  int threads_before = onednn_swap_threads(thread_pool_size(p->threads));
  dnnl_status_t described = describe(p, false, &description);
  tn_status status = make_code(described, description, code);
  onednn_swap_threads(threads_before);
  return status;
}

static tn_status make_packer(const fast_product *p, dnnl_primitive_t *packer) {
  const onednn *api = onednn_get();
  dnnl_primitive_desc_t description = NULL;
  int threads_before = onednn_swap_threads(1);
  dnnl_status_t made = api->reorder_primitive_desc_create(&description, p->layouts[PRODUCT_RIGHT],
                                                          api->engine, p->packed, api->engine, NULL);
  tn_status status = make_code(made, description, packer);
  onednn_swap_threads(threads_before);
  return status;
}

tn_status fast_product_make_code(fast_product *p) {
  if (p->packed && !p->packer && !ir_at(p->graph, p->form.right)->is_constant)
    TRY(make_packer(p, &p->packer));
  if (p->code) return TN_OK;
  int threads_before = onednn_swap_threads(thread_pool_size(p->threads));
  dnnl_status_t status = onednn_get()->primitive_create(&p->code, p->description);
  onednn_swap_threads(threads_before);
  return onednn_check(status, "make a product's code");
}

tn_status product_pack(const fast_product *p, const void *dense, void *packed) {
  dnnl_primitive_t packer = p->packer;
  if (!packer) TRY(make_packer(p, &packer));
  onednn_argument arguments[] = {{DNNL_ARG_FROM, p->layouts[PRODUCT_RIGHT], dense},
                                 {DNNL_ARG_TO, p->packed, packed}};
  tn_status status = onednn_execute(packer, arguments, 2, NULL, NULL);
  if (packer != p->packer) onednn_get()->primitive_destroy(packer);
  return status;
}

static hash128 hash_dims(hash128 key, const_dnnl_memory_desc_t layout, dnnl_query_t dims,
                         dnnl_query_t count) {
  const dnnl_dims_t *found = NULL;
  int32_t found_count = 0;
  onednn_get()->memory_desc_query(layout, count, &found_count);
  onednn_get()->memory_desc_query(layout, dims, (void *)&found);
  return found ? hash_bytes(key, *found, (size_t)found_count * sizeof **found) : key;
}

// Packed bytes may be followed by sums for the zero point, which no query shows: the method and the form
// decide.
hash128 product_weights_key(const fast_product *p) {
  int64_t form[] = {p->form.transposes_right, ir_type(p->graph, p->form.left), p->form.zero != IR_NONE,
                    (int64_t)onednn_get()->memory_desc_get_size(p->packed)};
  hash128 key = hash_bytes(hash_string(ir_at(p->graph, p->form.right)->key, p->method), form, sizeof form);
  key = hash_dims(key, p->packed, dnnl_query_padded_dims, dnnl_query_ndims_s32);
  key = hash_dims(key, p->packed, dnnl_query_strides, dnnl_query_ndims_s32);
  key = hash_dims(key, p->packed, dnnl_query_inner_blks, dnnl_query_inner_nblks_s32);
  return hash_dims(key, p->packed, dnnl_query_inner_idxs, dnnl_query_inner_nblks_s32);
}

void fast_product_destroy(fast_product *p) {
  const onednn *api = onednn_get();
  if (p->code) api->primitive_destroy(p->code);
  if (p->packer) api->primitive_destroy(p->packer);
  if (p->description) api->primitive_desc_destroy(p->description);
  for (int i = 0; i < PRODUCT_OPERANDS; i++)
    if (p->layouts[i]) api->memory_desc_destroy(p->layouts[i]);
  if (p->any_layout) api->memory_desc_destroy(p->any_layout);
  if (p->result) api->memory_desc_destroy(p->result);
}

#endif
