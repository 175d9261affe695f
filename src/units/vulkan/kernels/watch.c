#include "units/vulkan/kernels/watch.h"

#include "base/number.h"

#include <math.h>

// A factor loses up to 2^-25 at the foot of fp16's range. Times a levelled weight, that is 2^-12 of this.
#define LEAST_SUM (0x1p-13 * (1 << WATCH_WEIGHT_EXPONENT))
// From here on, a number rounds to infinity in fp16.
#define HALF_END 65520.0
// Fewer threads store their marks sooner than they would load them.
#define MANY_MARKERS 65536

// The heap is never cleared, so a mark is a word that it won't hold by chance: a signalling NaN, as fp32 and
// as two fp16s. The verdict wipes the marks that it reads.
void watch_define_marks(text *out) {
  text_format(out,
              "#define MARK 0x7fb57d3bu\n#define MARK_FITS 0\n#define MARK_LOW 1\n#define MARK_HIGH 2\n"
              "#define MARK_LINES %d\n#define MARK_LINE_WORDS %d\n#define MANY_MARKERS %d\n",
              WATCH_LINES, WATCH_LINE_BYTES / 4, MANY_MARKERS);
}

static const char *spell_largest(shader *s, const char *const *values, int count) {
  if (count == 1) return arena_format(s->memory, "abs(%s)", values[0]);
  const char *first = spell_largest(s, values, count / 2);
  return arena_format(s->memory, "larger_number(%s, %s)", first,
                      spell_largest(s, values + count / 2, count - count / 2));
}

const char *watch_spell_notes(shader *s, watch_subject subject, const char *const *values, int count) {
  if (!shader_watches(s, subject)) return "";
  // One sum that is large enough is proof, and levelled channels are alike.
  if (subject == WATCH_SUMS && count > 2)
    return watch_spell_notes(s, subject, (const char *[]){values[0], values[count - 1]}, 2);
  if (subject != WATCH_OUTPUT)
    return arena_format(s->memory, " note_size(peak%d, %s);", subject, spell_largest(s, values, count));
  text out = {.memory = s->memory};
  for (int i = 0; i < count; i++) text_format(&out, " note_unless_finite(peak%d, %s);", subject, values[i]);
  return text_string(&out);
}

void watch_emit_report(shader *s) {
  const plan_step *step = s->step;
  uint64_t offset = s->plan->marks_offset + (uint64_t)step->first_watch * WATCH_MARKS_BYTES;
  const char *marks = s->homes ? arena_format(s->memory, "in_heap(%uu)", (unsigned)offset) : "args.fault";
  text_add(&s->functions, "void report() {\n");
  for (watch_subject subject = 0; subject < WATCH_INDICES; subject++) {
    if (!shader_watches(s, subject)) continue;
    int place = plan_watch_place(step, subject);
    if (subject == WATCH_CEILING || subject > WATCH_SUMS) {
      text_format(&s->functions, "  mark_from(%s, %d, peak%d, %s);\n", marks, place, subject,
                  subject == WATCH_CEILING
                      ? arena_format(s->memory, "size_key(%s)", shader_float(s, (float)HALF_END))
                      : "1u");
      continue;
    }
    text_format(&s->functions, "  mark_size(%s, %d, peak%d, %s, %s);\n", marks, place, subject,
                shader_float(s, (float)(subject == WATCH_SUMS ? LEAST_SUM : HALF_NORMAL_MIN)),
                shader_float(s, subject == WATCH_SUMS ? INFINITY : (float)HALF_END));
  }
  text_add(&s->functions, "}\n");
  if (!s->homes && shader_watches(s, WATCH_INDICES))
    shader_setting(s, "INDEX_WATCH", plan_watch_place(step, WATCH_INDICES));
}
