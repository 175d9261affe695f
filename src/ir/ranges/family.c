#include "ir/ranges/family.h"

#include "base/number.h"
#include "ir/constant.h"
#include "ir/node.h"

#include <string.h>

// A constant that differs is listed whole up to the first size. A larger one is followed to what it is made
// of, and only a source may be as large as the second.
#define MOST_FOLDED 4096
#define MOST_LISTED 65536
#define TABLE_ALIGNMENT 16

// The values that a dimension or an offset has had. Two with one trace share a number.
typedef struct family_trace {
  hash128 changes;
  int64_t divisor; // of those that differed from the largest's
  bool varies;
} family_trace;

bool reshape_next_run(const tn_shape *from, const tn_shape *to, reshape_run *run) {
  const tn_shape *sides[] = {from, to};
  int64_t spans[2];
  for (int side = 0; side < 2; side++) {
    int axis = run->end[side];
    while (axis < sides[side]->rank && sides[side]->dims[axis] == 1) axis++;
    if (axis == sides[side]->rank) return false;
    run->first[side] = axis;
    run->end[side] = axis + 1;
    spans[side] = sides[side]->dims[axis];
  }
  while (spans[0] != spans[1]) {
    int side = spans[1] < spans[0];
    spans[side] *= sides[side]->dims[run->end[side]++];
  }
  return true;
}

ir_family *family_create(ir_graph *largest, arena *memory) {
  ir_family *family = ARENA_NEW(memory, ir_family, 1);
  *family = (ir_family){largest, memory, ARENA_NEW(memory, family_node, largest->nodes.count),
                        largest->nodes.count};
  return family;
}

static int64_t offset_of(const ir_node *node, int axis) {
  return node->op == IR_SLICE ? node->slice.start[axis] : node->op == IR_PAD ? node->pad.before[axis] : 0;
}

// A pad or a slice that changes nothing in a member is not in its graph.
static bool is_left_out(const ir_node *own, const ir_node *largest) {
  return own->op != largest->op && (node_is_crop(largest) || largest->op == IR_PAD);
}

static int64_t own_offset(const ir_node *own, const ir_node *largest, int axis) {
  return own->op == largest->op ? offset_of(own, axis) : 0;
}

static bool is_listed(const ir_node *node) {
  return node->is_constant &&
         shape_elements(&node->shape) <= (node->op == IR_CONSTANT ? MOST_LISTED : MOST_FOLDED);
}

// An axis of 1 broadcasts, so it is never part of a longer one.
static bool fits_within(const ir_node *own, const ir_node *largest) {
  if (own->type != largest->type || own->is_constant != largest->is_constant ||
      own->shape.rank != largest->shape.rank)
    return false;
  for (int axis = 0; axis < own->shape.rank; axis++) {
    int64_t size = own->shape.dims[axis], most = largest->shape.dims[axis];
    if (size != most && (size > most || size < 2 || most > INT32_MAX)) return false;
  }
  return true;
}

static bool has_same_attributes(const ir_node *own, const ir_node *largest) {
  ir_node moved = *own;
  if (own->op == IR_SLICE) memcpy(moved.slice.start, largest->slice.start, sizeof moved.slice.start);
  if (own->op == IR_PAD) memcpy(moved.pad.before, largest->pad.before, sizeof moved.pad.before);
  if (own->op == IR_CONV) memcpy(moved.conv.after, largest->conv.after, sizeof moved.conv.after);
  int64_t numbers[2][NODE_MAX_ATTRIBUTES];
  int count = node_attributes(&moved, numbers[0]);
  return count == node_attributes(largest, numbers[1]) &&
         memcmp(numbers[0], numbers[1], (size_t)count * sizeof(int64_t)) == 0;
}

static bool has_same_runs(const ir_graph *g, const ir_node *own, const ir_graph *largest,
                          const ir_node *node) {
  for (reshape_run run = {0}; reshape_next_run(ir_shape(largest, node->operands[0]), &node->shape, &run);)
    if (shape_span(ir_shape(g, own->operands[0]), run.first[0], run.end[0]) !=
        shape_span(&own->shape, run.first[1], run.end[1]))
      return false;
  return true;
}

typedef struct pairing {
  const ir_family *family;
  const ir_graph *graph;
  ir_value *own; // for each of the largest graph's values; IR_NONE where nothing asked
} pairing;

static bool pair(pairing *p, ir_value v, ir_value own) {
  if (p->own[v] == IR_NONE) p->own[v] = own;
  return p->own[v] == own;
}

static bool pair_roots(pairing *p) {
  const ir_graph *largest = p->family->largest, *g = p->graph;
  bool pairs = g->inputs.count == largest->inputs.count && g->outputs.count == largest->outputs.count &&
               g->variables.count == largest->variables.count;
  for (size_t i = 0; pairs && i < g->inputs.count; i++)
    pairs = pair(p, largest->inputs.items[i].value, g->inputs.items[i].value);
  for (size_t i = 0; pairs && i < g->outputs.count; i++)
    pairs = pair(p, largest->outputs.items[i].value, g->outputs.items[i].value);
  for (size_t i = 0; pairs && i < g->variables.count; i++)
    pairs = pair(p, largest->variables.items[i].source, g->variables.items[i].source) &&
            pair(p, largest->variables.items[i].value, g->variables.items[i].value);
  return pairs;
}

static bool pair_node(pairing *p, ir_value v) {
  const ir_graph *largest = p->family->largest;
  const ir_node *node = ir_at(largest, v), *own = ir_at(p->graph, p->own[v]);
  bool is_settled = p->family->most.count > 0, is_equal = hash_equal(node->key, own->key);
  if (is_settled ? !p->family->nodes[v].is_compared : is_equal) return is_equal;
  if (!fits_within(own, node)) return false;
  if (is_listed(node)) return true;
  if (is_left_out(own, node)) return pair(p, node->operands[0], p->own[v]);
  if (node->op == IR_CONSTANT || own->op != node->op || own->operand_count != node->operand_count ||
      !has_same_attributes(own, node))
    return false;
  for (int i = 0; i < node->operand_count; i++)
    if (ir_rank(p->graph, own->operands[i]) != ir_rank(largest, node->operands[i]) ||
        !pair(p, node->operands[i], own->operands[i]))
      return false;
  return node->op != IR_RESHAPE || has_same_runs(p->graph, own, largest, node);
}

static tn_status fail_at(const ir_graph *g, ir_value v) {
  const ir_layer *layer = &g->layers.items[ir_at(g, v)->layer];
  return fail(TN_ERROR_UNSUPPORTED, "layer \"%s\" (%s) takes another form", layer->name, layer->kind);
}

static tn_status pair_graphs(const ir_family *family, ir_graph *g, pairing *p) {
  *p = (pairing){family, g, ARENA_NEW(g->memory, ir_value, family->node_count)};
  if (!pair_roots(p)) return fail(TN_ERROR_UNSUPPORTED, "the model's outputs take another form");
  for (ir_value v = (ir_value)family->node_count - 1; v > IR_NONE; v--)
    if (p->own[v] != IR_NONE && !pair_node(p, v)) return fail_at(g, p->own[v]);
  return TN_OK;
}

static void note_value(family_trace *trace, size_t member, int64_t value, int64_t largest) {
  if (value == largest) return;
  trace->changes = hash_bytes(trace->changes, (int64_t[]){(int64_t)member, value}, 2 * sizeof(int64_t));
  trace->divisor = common_divisor(trace->divisor, value);
  trace->varies = true;
}

// A constant may be made from a shape, and yet not depend on the size. The largest's is folded while the
// family grows, so later calls change nothing of it.
static bool has_same_elements(const ir_family *family, ir_value v, ir_graph *g, ir_value own) {
  const ir_node *node = ir_at(family->largest, v);
  if (!shape_equal(&node->shape, ir_shape(g, own))) return false;
  const void *expected = ir_constant_data(family->largest, v), *found = ir_constant_data(g, own);
  return expected && found &&
         memcmp(expected, found, (size_t)shape_elements(&node->shape) * tn_type_size(node->type)) == 0;
}

tn_status family_admit(ir_family *family, ir_graph *g) {
  pairing p;
  TRY(pair_graphs(family, g, &p));
  family->member_count++;
  for (ir_value v = 1; v < family->node_count; v++) {
    const ir_node *node = ir_at(family->largest, v), *own = ir_at(g, p.own[v]);
    if (p.own[v] == IR_NONE || hash_equal(node->key, own->key)) continue;
    family_node *note = &family->nodes[v];
    int rank = node->shape.rank;
    if (!note->is_compared) note->traces = ARENA_NEW(family->memory, family_trace, 2 * rank);
    note->is_compared = true;
    if (is_listed(node) && !note->is_listed) note->is_listed = !has_same_elements(family, v, g, p.own[v]);
    for (int axis = 0; axis < rank; axis++) {
      note_value(&note->traces[axis], family->member_count, own->shape.dims[axis], node->shape.dims[axis]);
      if (!is_listed(node))
        note_value(&note->traces[rank + axis], family->member_count, own_offset(own, node, axis),
                   offset_of(node, axis));
    }
  }
  return TN_OK;
}

static uint32_t number_of(ir_family *family, hash_table *numbers, const family_trace *trace, int64_t most) {
  if (!trace->varies) return 0;
  hash128 key = hash_bytes(trace->changes, &most, sizeof most);
  if (hash_table_add(numbers, key, family->most.count)) {
    ARRAY_PUSH(family->memory, family->most, (int32_t)most);
    ARRAY_PUSH(family->memory, family->multiple, (int32_t)common_divisor(trace->divisor, most));
  }
  return (uint32_t)hash_table_get(numbers, key);
}

void family_settle(ir_family *family) {
  hash_table numbers = {.memory = family->memory};
  ARRAY_PUSH(family->memory, family->most, 0);
  ARRAY_PUSH(family->memory, family->multiple, 1);
  for (ir_value v = 1; v < family->node_count; v++) {
    const ir_node *node = ir_at(family->largest, v);
    family_node *note = &family->nodes[v];
    if (!note->is_compared) continue;
    note->varies = note->is_listed;
    for (int i = 0; i < node->operand_count && !is_listed(node); i++)
      note->varies |= family->nodes[node->operands[i]].varies;
    for (int axis = 0, rank = node->shape.rank; axis < rank; axis++) {
      note->varies |= note->traces[axis].varies || note->traces[rank + axis].varies;
      note->dims.of[axis] = number_of(family, &numbers, &note->traces[axis], node->shape.dims[axis]);
      note->offsets.of[axis] = number_of(family, &numbers, &note->traces[rank + axis], offset_of(node, axis));
    }
  }
  int64_t bytes = round_up((int64_t)(family->most.count * sizeof(int32_t)), TABLE_ALIGNMENT);
  for (ir_value v = 1; v < family->node_count; v++) {
    if (!family->nodes[v].is_listed) continue;
    family->nodes[v].listed_at = (uint64_t)bytes;
    int64_t own = ir_elements(family->largest, v) * (int64_t)tn_type_size(ir_type(family->largest, v));
    bytes += round_up(own, TABLE_ALIGNMENT);
  }
  family->table_bytes = (uint64_t)bytes;
}

#define UNSET (-1)

// False unless the value is the one that its number already has.
static bool put_number(const ir_family *family, int32_t *numbers, uint32_t number, int64_t value,
                       int64_t largest) {
  if (!number) return value == largest;
  if (numbers[number] == UNSET) numbers[number] = (int32_t)value;
  return numbers[number] == value && value % family->multiple.items[number] == 0;
}

// At the start of each of the larger shape's axes.
static void put_elements(const ir_node *own, const char *elements, const tn_shape *larger, char *place) {
  int last = own->shape.rank - 1;
  size_t size = tn_type_size(own->type), length = last < 0 ? 1 : (size_t)own->shape.dims[last];
  int64_t strides[TN_MAX_RANK];
  shape_strides(larger, strides);
  for (int64_t row = 0; row < shape_span(&own->shape, 0, last); row++) {
    int64_t at = 0, rest = row;
    for (int axis = TN_MAX_RANK - 1; axis >= 0; axis--) {
      if (axis >= last) continue;
      at += rest % own->shape.dims[axis] * strides[axis];
      rest /= own->shape.dims[axis];
    }
    memcpy(place + (size_t)at * size, elements + (size_t)row * length * size, length * size);
  }
}

tn_status family_fill_table(const ir_family *family, ir_graph *g, void *table) {
  pairing p;
  TRY(pair_graphs(family, g, &p));
  int32_t *numbers = memset(table, 0, family->table_bytes);
  for (size_t i = 1; i < family->most.count; i++) numbers[i] = UNSET;
  for (ir_value v = 1; v < family->node_count; v++) {
    const family_node *note = &family->nodes[v];
    if (!note->is_compared || p.own[v] == IR_NONE) continue;
    const ir_node *node = ir_at(family->largest, v), *own = ir_at(g, p.own[v]);
    for (int axis = 0; axis < node->shape.rank; axis++) {
      if (!put_number(family, numbers, note->dims.of[axis], own->shape.dims[axis], node->shape.dims[axis]) ||
          !(is_listed(node) || put_number(family, numbers, note->offsets.of[axis],
                                          own_offset(own, node, axis), offset_of(node, axis))))
        return fail_at(g, p.own[v]);
    }
    if (is_listed(node) && !note->is_listed && !has_same_elements(family, v, g, p.own[v]))
      return fail_at(g, p.own[v]);
    const void *elements = note->is_listed ? ir_constant_data(g, p.own[v]) : NULL;
    if (elements) put_elements(own, elements, &node->shape, (char *)table + note->listed_at);
  }
  for (size_t i = 1; i < family->most.count; i++)
    if (numbers[i] == UNSET) return fail(TN_ERROR_UNSUPPORTED, "the model takes another form");
  return g->status;
}
