#include "units/vulkan/kernels/expr.h"

#include "base/type.h"

#include <string.h>

hash128 expr_key(const expr *e, int64_t detail) {
  int64_t words[] = {e->id, detail};
  return hash_bytes((hash128){0}, words, sizeof words);
}

static hash128 content_key(const expr *e) {
  int64_t header[] = {e->kind, e->type, e->number, e->lanes, e->low, e->high};
  hash128 key = hash_bytes((hash128){0}, header, sizeof header);
  for (int i = 0; i < e->count; i++) {
    int64_t term[] = {e->args[i]->id, e->factors ? e->factors[i] : 0};
    key = hash_bytes(key, term, sizeof term);
  }
  return e->name ? hash_string(key, e->name) : key;
}

expr *expr_intern(expr_pool *pool, expr draft) {
  pool->by_content.memory = pool->memory;
  hash128 key = content_key(&draft);
  expr *e = (expr *)hash_table_get(&pool->by_content, key);
  if (e) return e;

  e = arena_copy(pool->memory, &draft, sizeof draft);
  e->id = ++pool->count;
  e->args = ARENA_NEW(pool->memory, expr *, draft.count);
  if (draft.factors)
    e->factors = arena_copy(pool->memory, draft.factors, (size_t)draft.count * sizeof(int64_t));
  e->reads_memory = draft.kind == EXPR_LOAD;
  if (draft.kind == EXPR_VARIABLE) e->variables = UINT64_C(1) << (hash_name(draft.name).low & 63);
  for (int i = 0; i < draft.count; i++) {
    e->args[i] = draft.args[i];
    e->variables |= draft.args[i]->variables;
    e->reads_memory |= draft.args[i]->reads_memory;
  }
  hash_table_set(&pool->by_content, key, (uintptr_t)e);
  return e;
}

expr *expr_true(expr_pool *pool) { return expr_intern(pool, (expr){.kind = EXPR_ALL, .type = TN_TYPE_BOOL}); }
expr *expr_false(expr_pool *pool) {
  return expr_intern(pool, (expr){.kind = EXPR_ANY, .type = TN_TYPE_BOOL});
}

// True if `a` is `b` plus a constant, which it then gives.
static bool offset_from(const expr *a, const expr *b, int64_t *offset) {
  bool a_is_sum = a->kind == EXPR_SUM, b_is_sum = b->kind == EXPR_SUM;
  int count = a_is_sum ? a->count : 1;
  if (count != (b_is_sum ? b->count : 1)) return false;
  for (int i = 0; i < count; i++) {
    if ((a_is_sum ? a->args[i] : a) != (b_is_sum ? b->args[i] : b)) return false;
    if ((a_is_sum ? a->factors[i] : 1) != (b_is_sum ? b->factors[i] : 1)) return false;
  }
  *offset = (a_is_sum ? a->number : 0) - (b_is_sum ? b->number : 0);
  return true;
}

// Of two bounds on one index, ALL needs only the tighter and ANY only the looser.
static int drop_implied(expr_kind kind, expr **args, int count) {
  int kept = 0;
  for (int i = 0; i < count; i++) {
    bool implied = false;
    for (int j = 0; j < count && args[i]->kind == EXPR_NOT_NEGATIVE; j++) {
      int64_t slack = 0;
      if (args[j]->kind == EXPR_NOT_NEGATIVE && offset_from(args[i]->args[0], args[j]->args[0], &slack))
        implied |= kind == EXPR_ALL ? slack > 0 : slack < 0;
    }
    if (!implied) args[kept++] = args[i];
  }
  return kept;
}

// Flat and sorted, so that equal sets of conditions are one expression.
static expr *join(expr_pool *pool, expr_kind kind, expr *a, expr *b) {
  expr **left = a->kind == kind ? a->args : &a, **right = b->kind == kind ? b->args : &b;
  int left_count = a->kind == kind ? a->count : 1, right_count = b->kind == kind ? b->count : 1;
  expr **args = ARENA_NEW(pool->memory, expr *, left_count + right_count);
  int count = 0;
  for (int i = 0, j = 0; i < left_count || j < right_count;) {
    bool from_left = j == right_count || (i < left_count && left[i]->id <= right[j]->id);
    expr *next = from_left ? left[i++] : right[j++];
    if (count == 0 || args[count - 1] != next) args[count++] = next;
  }
  count = drop_implied(kind, args, count);
  if (count == 1) return args[0];
  return expr_intern(pool, (expr){.kind = kind, .type = TN_TYPE_BOOL, .args = args, .count = count});
}

expr *expr_and(expr_pool *pool, expr *a, expr *b) {
  return expr_is_false(a) || expr_is_false(b) ? expr_false(pool) : join(pool, EXPR_ALL, a, b);
}

expr *expr_or(expr_pool *pool, expr *a, expr *b) {
  return expr_is_true(a) || expr_is_true(b) ? expr_true(pool) : join(pool, EXPR_ANY, a, b);
}

expr *expr_guard_of(expr_pool *pool, expr *guard, uint64_t variables) {
  expr **parts = guard->kind == EXPR_ALL ? guard->args : &guard, *kept = expr_true(pool);
  int count = guard->kind == EXPR_ALL ? guard->count : 1;
  for (expr *before = NULL; before != kept;) {
    before = kept;
    for (int i = 0; i < count; i++)
      if (parts[i]->variables == 0 || parts[i]->variables & (variables | kept->variables))
        kept = expr_and(pool, kept, parts[i]);
  }
  return kept;
}

expr *expr_integer(expr_pool *pool, tn_type type, int64_t number) {
  return expr_intern(pool, (expr){.kind = EXPR_LITERAL, .type = type, .number = number});
}

expr *expr_float(expr_pool *pool, tn_type type, double number) {
  int64_t bits;
  memcpy(&bits, &number, sizeof bits);
  return expr_integer(pool, type, bits);
}

expr *expr_number(expr_pool *pool, tn_type type, double number) {
  return type_is_float(type) ? expr_float(pool, type, number) : expr_integer(pool, type, (int64_t)number);
}

double expr_float_of(const expr *literal) {
  double number;
  memcpy(&number, &literal->number, sizeof number);
  return number;
}

expr *expr_named(expr_pool *pool, tn_type type, const char *name) {
  return expr_intern(pool, (expr){.kind = EXPR_NAMED, .type = type, .name = name});
}

expr *expr_load(expr_pool *pool, tn_type type, int tensor, expr *address, expr *guard) {
  if (expr_is_false(guard)) return expr_integer(pool, type, 0);
  expr *args[] = {address, guard};
  return expr_intern(pool,
                     (expr){.kind = EXPR_LOAD, .type = type, .number = tensor, .args = args, .count = 2});
}

expr *expr_scalar(expr_pool *pool, ir_scalar scalar, tn_type type, expr *const *args, int count) {
  expr draft = {.kind = EXPR_SCALAR, .type = type, .number = scalar, .args = (expr **)args, .count = count};
  return expr_intern(pool, draft);
}

int expr_alternatives(expr *const *e, expr *const **loads) {
  *loads = (*e)->kind == EXPR_EITHER ? (*e)->args : e;
  if ((*e)->kind == EXPR_EITHER) return (*e)->count;
  if ((*e)->kind == EXPR_LOAD) return 1;
  return expr_is_zero(*e) ? 0 : -1;
}

expr *expr_either(expr_pool *pool, tn_type type, expr **loads, int count) {
  if (count < 2) return count ? loads[0] : expr_integer(pool, type, 0);
  return expr_intern(pool, (expr){.kind = EXPR_EITHER, .type = type, .args = loads, .count = count});
}

expr *expr_choose(expr_pool *pool, expr *condition, expr *inside, expr *outside) {
  if (expr_is_true(condition)) return inside;
  if (expr_is_false(condition)) return outside;
  // A guarded load is already zero elsewhere. With no select behind it, nothing waits for it to arrive.
  expr *const *first, *const *second;
  int first_count = expr_alternatives(&inside, &first), second_count = expr_alternatives(&outside, &second);
  if (first_count < 0 || second_count < 0)
    return expr_scalar(pool, IR_SELECT, inside->type, (expr *[]){condition, inside, outside}, 3);
  expr **loads = ARENA_NEW(pool->memory, expr *, first_count + second_count);
  for (int i = 0; i < first_count; i++) loads[i] = first[i];
  for (int i = 0; i < second_count; i++) loads[first_count + i] = second[i];
  return expr_either(pool, inside->type, loads, first_count + second_count);
}
