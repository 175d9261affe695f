#include "commands/run_pictures.h"
#include "report/listing.h"
#include "report/picture.h"
#include "support/attempt.h"
#include "support/model.h"
#include "support/padding.h"

#include <stdlib.h>
#include <string.h>
#include <tenon/ports.h>

typedef struct picture_run {
  job *work;
  const options *given;
  const char **files; // for each input
  size_t count, folder;
  preprocessor engine;
  bool *is_picture; // for each input

  tn_pipeline *pipeline;
  tn_shape *compiled;      // for each input, as it was read
  image_size padded, tile; // for those
  tn_units units;

  const image_encoder *encoder; // these are of the file in hand
  image_extras extras;
  image picture;
  bool keeps_profile;
} picture_run;

static bool has_picture_ending(const char *path) {
  static const char *const others[] = {"bmp", "gif", "avif", "heic", "jxl", "hdr", "tga", "ppm", "pgm"};
  for (size_t i = 0; i < COUNT_OF(others); i++)
    if (strcasecmp(ending_of(path), others[i]) == 0) return true;
  return encoder_of(ending_of(path));
}

static bool turns_pictures_into_pictures(const job *work, const char *folder, size_t input) {
  const tn_shape *from = &tn_graph_input(work->graph, input)->shape;
  const tn_port *to = tn_graph_output(work->graph, 0);
  if (tn_graph_get_info(work->graph)->output_count != 1 || to->shape.rank < 3 ||
      !is_picture_shape(&to->shape) || !is_picture_shape(from) ||
      image_layout_of(&to->shape).channels < image_layout_of(from).channels)
    return false;
  listing all = list_files(folder);
  bool found = false;
  for (size_t i = 0; i < all.count; i++) found |= has_picture_ending(all.paths[i]);
  free((void *)all.paths);
  return found;
}

static bool names_a_picture(const char *output) { return has_picture_ending(output) && !is_folder(output); }

bool writes_pictures(const job *work, const char *const *files, size_t folder) {
  const options *given = work->given;
  const char *output = given->output_folder, *format = given->format;
  bool has_folder = folder < tn_graph_get_info(work->graph)->input_count;
  bool wants_arrays = format && strcmp(format, "npy") == 0, ranks = given->top || given->labels;
  bool is_asked = given->blend.width || given->overlap || given->depth || given->levels.count ||
                  (format && !wants_arrays);
  if (format && !wants_arrays && !encoder_of(format))
    quit(EXIT_BAD_INPUT, "--format can't be \"%s\". Give " IMAGE_ENDINGS ", or npy.", format);
  bool writes =
      output && !wants_arrays &&
      (format || names_a_picture(output) ||
       (has_folder && !ranks && (is_asked || turns_pictures_into_pictures(work, files[folder], folder))));
  if (is_asked && !writes)
    quit(EXIT_BAD_INPUT,
         "--blend, --overlap, --format, --depth and --levels are for writing pictures. Give -o FILE.png.");
  if (writes && ranks)
    quit(EXIT_BAD_INPUT, "a picture has no classes to rank. Leave out --top and --labels.");
  if (given->overlap && !given->blend.width)
    quit(EXIT_BAD_INPUT, "--overlap is that of blended tiles. Give --blend too.");
  if (given->memory_budget && given->blend.width)
    quit(EXIT_BAD_INPUT, "--memory and --blend both choose the tiles. Give one.");
  return writes;
}

static const tn_shape *declared_shape(const picture_run *r, size_t input) {
  return &tn_graph_input(r->work->graph, input)->shape;
}

static image_layout layout_of(const picture_run *r, size_t input) {
  return image_layout_of(declared_shape(r, input));
}

static tn_shape with_size(tn_shape shape, image_layout layout, image_size size) {
  shape.dims[layout.row_axis] = size.height;
  shape.dims[layout.row_axis + 1] = size.width;
  return shape;
}

static image_size size_of(const picture_run *r, size_t input) {
  const int64_t *dims = r->work->inputs.values[input].shape.dims + layout_of(r, input).row_axis;
  return (image_size){dims[1], dims[0]};
}

static bool same_size(image_size a, image_size b) { return a.width == b.width && a.height == b.height; }

// A number fills a plane of the picture's size, such as a denoiser's map of noise.
static void spread_numbers(picture_run *r, size_t lead) {
  for (size_t i = 0; i < r->count; i++) {
    image_layout layout = layout_of(r, i);
    if (!is_number_word(r->files[i]) || declared_shape(r, i)->rank != layout_of(r, lead).rank ||
        !is_picture_shape(declared_shape(r, i)))
      continue;
    tn_shape shape = with_size(*declared_shape(r, i), layout, size_of(r, lead));
    array_free(&r->work->inputs.values[i]);
    r->work->inputs.values[i] =
        read_input_file(&r->engine, r->given, tn_graph_input(r->work->graph, i), i, &shape, r->files[i]);
    r->is_picture[i] = true;
  }
}

// Returns the first input that is a picture. Those of its size are padded and cut with it.
static size_t read_inputs(picture_run *r) {
  const preprocess_options *steps = &r->given->image;
  array *values = r->work->inputs.values;
  size_t lead = r->count;
  for (size_t i = 0; i < r->count; i++) {
    tn_shape declared = *declared_shape(r, i);
    image_layout layout = layout_of(r, i);
    if (declared.rank > 0 && layout.channels && !steps->imagenet && !steps->letterbox &&
        !is_number_word(r->files[i]) && has_picture_ending(r->files[i]))
      declared = with_size(declared, layout, (image_size){-1, -1});
    size_t before = r->engine.images;
    array_free(&values[i]);
    values[i] =
        read_input_file(&r->engine, r->given, tn_graph_input(r->work->graph, i), i, &declared, r->files[i]);
    if (r->engine.images > before && lead == r->count) lead = i;
    r->is_picture[i] = r->engine.images > before && same_size(size_of(r, i), size_of(r, lead));
  }
  if (lead < r->count) spread_numbers(r, lead);
  return lead;
}

static tn_shape shape_at(const void *user, size_t input, image_size size) {
  const picture_run *r = user;
  tn_shape shape = r->work->inputs.values[input].shape;
  return r->is_picture[input] ? with_size(shape, layout_of(r, input), size) : shape;
}

static int64_t larger(int64_t a, int64_t b) { return a > b ? a : b; }

static void choose_sizes(picture_run *r, size_t lead) {
  image_size size = size_of(r, lead), fixed = layout_of(r, lead).size, blend = r->given->blend, tile = size;
  if (blend.width)
    tile = (image_size){blend.width < size.width ? blend.width : size.width,
                        blend.height < size.height ? blend.height : size.height};
  tile = size_in_proportion(r->work->graph, tile, shape_at, r);
  if (fixed.width > 0) tile.width = fixed.width;
  if (fixed.height > 0) tile.height = fixed.height;
  if (!blend.width && (size.width > tile.width || size.height > tile.height))
    quit(EXIT_BAD_INPUT,
         "%s has %s pixels, and the model takes %s. Give --blend %s for tiles of that size, or --resize %s.",
         r->files[lead], size_text(size), size_text(tile), size_text(tile), size_text(tile));
  r->tile = tile;
  r->padded = (image_size){larger(size.width, tile.width), larger(size.height, tile.height)};
}

static void prepare(picture_run *r, size_t lead) {
  inputs *all = &r->work->inputs;
  bool is_new = !r->pipeline;
  for (size_t i = 0; i < r->count; i++) {
    is_new |= !same_shape(&all->values[i].shape, &r->compiled[i]);
    r->compiled[i] = all->values[i].shape;
  }
  if (is_new) {
    tn_pipeline_release(r->pipeline);
    r->pipeline = NULL;
    if (lead < r->count) choose_sizes(r, lead);
  }
  for (size_t i = 0; i < r->count; i++) {
    if (r->is_picture[i]) pad_picture(&all->values[i], layout_of(r, i), r->padded);
    all->shapes[i] = (tn_input_shape){tn_graph_input(r->work->graph, i)->name, shape_at(r, i, r->tile)};
  }
  if (!is_new) return;
  tn_compile_desc desc = job_compile_desc(r->work);
  r->pipeline = job_compile(r->work, &desc);
}

static tn_result *run_blended(picture_run *r, size_t lead) {
  const tn_binding *output = tn_pipeline_binding(r->pipeline, r->count);
  if (is_picture_shape(&output->shape) &&
      image_layout_of(&output->shape).row_axis != layout_of(r, lead).row_axis)
    quit(EXIT_BAD_INPUT,
         "%s: tiles can't be blended: output \"%s\" has its axes in another order than the input",
         r->given->model, output->name);
  int64_t overlap = r->given->overlap, side = INT64_MAX;
  if (r->padded.width > r->tile.width) side = r->tile.width;
  if (r->padded.height > r->tile.height && r->tile.height < side) side = r->tile.height;
  tn_run_desc run = inputs_complete(&r->work->inputs, r->given);
  tn_result *result = NULL;
  require_of(r->given->model, tn_run_blended(r->pipeline, &run, overlap ? overlap : side / 4, &result));
  return result;
}

static void release_result(void *result) { tn_result_release(result); }

static void make_picture(void *context) {
  picture_run *r = context;
  image_extras_free(&r->extras);
  r->extras.wants_alpha = r->encoder->has_alpha;
  size_t lead = read_inputs(r);
  picture_origin origin = {
      r->given, r->count ? r->files[0] : r->given->model, {1, 1}, {1, 1}, .extras = &r->extras};
  if (lead < r->count) {
    origin = (picture_origin){r->given,
                              r->files[lead],
                              size_of(r, lead),
                              .channels = layout_of(r, lead).channels,
                              .type = r->work->inputs.values[lead].type,
                              .extras = &r->extras};
  } else if (r->given->blend.width) {
    quit(EXIT_BAD_INPUT, "--blend cuts a picture, and %s is not one", origin.path);
  }
  r->work->may_tile = !r->given->blend.width;
  prepare(r, lead);
  if (lead < r->count) origin.padded = r->padded;
  tn_result *result = r->given->blend.width ? run_blended(r, lead) : job_run(r->work, r->pipeline);
  guard(release_result, result);
  r->units |= tn_result_units(result);
  const tn_host_tensor *output = tn_result_output(result, 0);
  r->picture = picture_of(&r->engine, output, &origin, r->encoder);
  r->keeps_profile = image_layout_of(&output->shape).channels == origin.channels;
  unguard();
  tn_result_release(result);
}

static void write_picture(picture_run *r, const char *path, json_t *report) {
  make_folder_of(path);
  image_write(r->encoder, path, &r->picture, r->keeps_profile ? r->extras.profile : (colour_profile){0});
  free(r->picture.pixels);
  int bits = 8 * (int)tn_type_size(r->picture.type);
  progress_clear();
  if (report)
    WITH(report,
         {"picture", OBJECT({"file", json_text(path)}, {"width", json_size(r->picture.width)},
                            {"height", json_size(r->picture.height)},
                            {"channels", json_size(r->picture.channels)}, {"bits", json_size(bits)})});
  else
    printf("%s  %s, %d bits%s\n", printable(path),
           size_text((image_size){r->picture.width, r->picture.height}), bits,
           r->picture.channels % 2 ? "" : ", with alpha");
}

// The output's name for each file: its own, with another ending where that is needed. Where two would have
// one name, the new ending follows the old.
static const char **name_outputs(const char *folder, const char *const *paths, size_t count,
                                 const options *given) {
  const char **names = keep(count, sizeof *names);
  json_t *taken = json_object();
  for (int changes = 0; changes < 2; changes++) {
    for (size_t i = 0; i < count; i++) {
      const char *name = paths[i] + strlen(folder) + (paths[i][strlen(folder)] == '/'),
                 *old = ending_of(name);
      const char *ending = given->format ? given->format : encoder_of(old) ? old : "png";
      if (changes != (strcmp(ending, old) != 0)) continue;
      const char *made = text_of("%.*s.%s", (int)(strlen(name) - strlen(old) - (*old != 0)), name, ending);
      for (const char *stem = name; json_object_get(taken, made); stem = made)
        made = text_of("%s.%s", stem, ending);
      if (json_object_set_new_nocheck(taken, made, json_true()) != 0) out_of_memory();
      names[i] = text_of("%s/%s", given->output_folder, made);
    }
  }
  json_decref(taken);
  return names;
}

static size_t run_each(picture_run *r) {
  const char *folder = r->files[r->folder];
  if (names_a_picture(r->given->output_folder))
    quit(EXIT_BAD_INPUT, "%s is a folder, and %s names one picture. Give -o DIR.", folder,
         r->given->output_folder);
  listing all = list_files(folder);
  if (!all.count) quit(EXIT_BAD_INPUT, "%s is a folder that holds no files", folder);
  const char **outputs = name_outputs(folder, all.paths, all.count, r->given);
  for (size_t i = 0; i < all.count; i++) protect_file(all.paths[i]);
  for (size_t i = 0; i < all.count; i++) refuse_if_protected(outputs[i]);
  job_device(r->work); // here, so that no file is blamed for a wrong --device
  size_t failures = 0;
  for (size_t i = 0; i < all.count; i++) {
    const char *path = r->files[r->folder] = all.paths[i];
    progress("File %zu of %zu", i + 1, all.count);
    r->encoder = encoder_of(ending_of(outputs[i]));
    const char *failure = attempt(make_picture, r);
    json_t *report = r->given->json ? OBJECT({"file", json_text(path)}) : NULL;
    if (failure && !strstr(failure, path)) failure = text_of("%s: %s", path, failure);
    if (failure)
      note("tenon: %s", failure);
    else
      write_picture(r, outputs[i], report);
    if (report)
      json_print(stdout, failure ? WITH(report, {"error", json_text(failure)}) : report, JSON_ONE_LINE);
    failures += failure != NULL;
    fflush(stdout);
  }
  note("Wrote %zu of %zu pictures.", all.count - failures, all.count);
  free((void *)all.paths);
  return failures;
}

static void run_one(picture_run *r) {
  const char *path = r->given->output_folder;
  if (!names_a_picture(path)) path = text_of("%s/output_0.%s", path, r->given->format);
  r->encoder = encoder_of(ending_of(path));
  if (!r->encoder || (r->given->format && encoder_of(r->given->format)->write != r->encoder->write))
    quit(EXIT_BAD_INPUT, "%s: give a name that ends in %s", path,
         r->encoder ? r->given->format : IMAGE_ENDINGS);
  refuse_if_protected(path);
  make_picture(r);
  preprocessor_check_used(&r->engine, &r->given->image);
  json_t *report = r->given->json
                       ? WITH(job_json(r->work, r->units), {"compile_ms", json_figure(r->work->compile_ms)})
                       : NULL;
  write_picture(r, path, report);
  if (report) json_print(stdout, report, JSON_INDENTED);
}

exit_status run_pictures(job *work, const char *const *files, size_t folder) {
  const tn_graph_info *info = tn_graph_get_info(work->graph);
  size_t count = info->input_count, failures = 0;
  for (size_t i = 0; i < count; i++)
    if (tn_graph_input_kind(work->graph, i))
      quit(EXIT_BAD_INPUT, "%s has a sequence or an optional input. Give -o DIR, for arrays.",
           work->given->model);
  if (!info->output_count) quit(EXIT_BAD_INPUT, "%s has no output", work->given->model);
  picture_run r = {work,
                   work->given,
                   keep(count, sizeof *r.files),
                   count,
                   folder,
                   {work, .extras = &r.extras},
                   keep(count, sizeof *r.is_picture),
                   .compiled = keep(count, sizeof *r.compiled)};
  memcpy((void *)r.files, (const void *)files, count * sizeof *files);
  work->inputs = (inputs){.count = count,
                          .values = allocate(count, sizeof(array)),
                          .tensors = keep(count, sizeof(tn_host_tensor)),
                          .shapes = keep(count, sizeof(tn_input_shape)),
                          .shape_count = count};
  if (folder < count)
    failures = run_each(&r);
  else
    run_one(&r);
  if (r.units) job_note_device(work, r.units);
  if (r.pipeline) note_widenings(r.pipeline);
  if (info->output_count > 1)
    note("The model has %zu outputs. Its first is the picture.", info->output_count);
  tn_pipeline_release(r.pipeline);
  image_extras_free(&r.extras);
  preprocessor_free(&r.engine);
  return failures ? EXIT_BAD_INPUT : EXIT_DONE;
}
