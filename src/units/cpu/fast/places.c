// Places: the tensors whose addresses are settled before any step writes them. They are the bindings, the
// variables, the predicates, and what blocks hand on. Each is dense and row-major.
//
// The plan says which values share a place, and orders its steps so that the old one is read before the new
// one is written. But here a view or a fused map reads later than its step in the plan would. What is still
// to be read is therefore rescued: copied out before its place is overwritten.
#include "units/cpu/fast/builder.h"

static fast_buffer *place_for(fast_builder *b, ir_value v) {
  const plan *p = b->program->plan;
  ir_value home = plan_home(p->tensor_of[v])->value;
  fast_buffer **places = b->program->places;
  if (!places[home]) places[home] = fast_new_buffer(b, FAST_HEAP, p->tensor_of[home]->bytes);
  places[home]->is_place = true;
  return places[v] = places[home];
}

void fast_find_places(fast_builder *b) {
  static const fast_space spaces[] = {
      [PLAN_INPUT] = FAST_INPUT, [PLAN_OUTPUT] = FAST_OUTPUT, [PLAN_VARIABLE] = FAST_VARIABLE};
  const plan *p = b->program->plan;
  b->program->places = ARENA_NEW(b->memory, fast_buffer *, b->graph->nodes.count);
  for (size_t i = 0; i < p->tensors.count; i++) {
    const plan_tensor *tensor = p->tensors.items[i];
    if (tensor->space == PLAN_WEIGHT || tensor->space == PLAN_HEAP) continue;
    fast_buffer *place = place_for(b, tensor->value);
    if (tensor->space == PLAN_SHARED) continue;
    place->space = spaces[tensor->space];
    place->binding = tensor->space == PLAN_VARIABLE ? (uint32_t)i : tensor->binding;
  }
  for (const plan_step *step = p->steps.items; step && step < p->steps.items + p->steps.count; step++) {
    if (step->kind != PLAN_IF && step->kind != PLAN_LOOP) continue;
    const plan_block *block = step->block;
    ir_value predicates[] = {block->enter, block->again, block->going};
    for (size_t i = 0; i < COUNT_OF(predicates); i++)
      if (predicates[i]) place_for(b, predicates[i]);
    for (size_t i = 0; i < block->links.count && step->kind == PLAN_LOOP; i++)
      b->values[block->links.items[i].first].is_initial = true;
  }
}

static bool is_whole(const fast_view *view, const fast_buffer *buffer) {
  fast_order dense = fast_row_major();
  return fast_is_dense_in(view, &dense) &&
         (uint64_t)shape_elements(&view->shape) * tn_type_size(view->type) == buffer->bytes;
}

static bool is_read_within(const fast_value *value, size_t first, size_t end) {
  for (size_t i = 0; i < value->reads.count; i++)
    if (value->reads.items[i] >= first && value->reads.items[i] < end) return true;
  return false;
}

// What is read after the scope was rescued as the scope began. A part of the place is rescued from this
// turn's own step too, which can then still work in place.
void fast_rescue(fast_builder *b, const fast_buffer *place, size_t turn, ir_scope scope) {
  for (size_t i = 0; i < place->viewers.count; i++) {
    fast_value *viewer = &b->values[place->viewers.items[i]];
    fast_view old = viewer->view;
    if (old.buffer != place ||
        !is_read_within(viewer, turn + is_whole(&old, place), b->scopes[scope].end_turn))
      continue;
    ir_value writer = b->current;
    b->current = place->viewers.items[i];
    ARRAY_PUSH(&b->scratch, b->rescued, (fast_rescued){viewer, old});
    fast_order dense = fast_row_major();
    viewer->view = fast_copy_of(b, b->current, &dense);
    b->current = writer;
  }
}

// Whether the steps that wrote the tensor could have written the place instead.
static bool can_take_place(const fast_builder *b, const fast_view *source, const fast_buffer *place) {
  const fast_buffer *tensor = source->buffer;
  if (tensor->space != FAST_HEAP || tensor->is_place || !is_whole(source, tensor) ||
      tensor->first_step < b->scopes[ir_at(b->graph, b->current)->scope].first_step ||
      place->last_step > tensor->first_step || b->values[b->current].is_initial)
    return false;
  const fast_step *writer = &b->program->steps.items[tensor->first_step];
  // A run may be interrupted between two steps, which must not leave a variable half written.
  if (place->space == FAST_VARIABLE && !is_whole(&writer->out, place)) return false;
  for (int i = 0; i < writer->in_count; i++)
    if (writer->in[i].buffer == place &&
        (i >= writer->overwritable || !is_whole(&writer->in[i], place) || !is_whole(&writer->out, place)))
      return false;
  return true;
}

void fast_settle(fast_builder *b, ir_value v, ir_value source) {
  fast_order dense = fast_row_major();
  fast_unblock(b, source, &dense);
  fast_buffer *place = b->program->places[v];
  fast_view from = fast_view_of(b, source), to = fast_dense_view(b->graph, v, place);
  if (can_take_place(b, &from, place)) {
    fast_touch(place, from.buffer->first_step);
    fast_touch(place, from.buffer->last_step);
    from.buffer->space = FAST_MOVED;
    from.buffer->place = place;
  } else if (from.buffer != place) {
    fast_add_copy(b, &from, &to);
  }
  b->values[v].view = to;
}
