#include "units/vulkan/verdict.h"

#include "units/vulkan/kernels/watch.h"

extern const char glsl_verdict[];

const char *verdict_source(arena *memory) {
  text out = {.memory = memory};
  text_format(&out, "#version 450\n#define WATCH_ARITHMETIC %d\n#define WATCH_OUTPUT %d\n", WATCH_ARITHMETIC,
              WATCH_OUTPUT);
  watch_define_marks(&out);
  text_add(&out, glsl_verdict);
  return text_string(&out);
}

// Causes come before what they may lead to: a value out of range, then one that is no number, then a bad
// index.
void verdict_fill_rows(const plan *p, const watch_codes *codes, verdict_row *rows) {
  for (size_t i = 0; i < p->watches.count; i++) {
    plan_watch watch = p->watches.items[i];
    uint32_t stage = watch.subject < WATCH_ARITHMETIC ? 0 : watch.subject == WATCH_INDICES ? 2 : 1;
    uint32_t place = stage * (uint32_t)p->graph->layers.count + watch.layer;
    bool is_certain = watch.subject == WATCH_ARITHMETIC && p->hides_nan;
    rows[i] = (verdict_row){is_certain ? WATCH_ROOT : watch.subject, place * WATCH_SUBJECTS + watch.subject,
                            codes[i]};
  }
}
