#include "support/padding.h"
#include "support/bounds.h"

#include <stdlib.h>
#include <string.h>
#include <tenon/build.h>

enum { LARGEST_STRIDE = 256 };

// Zeros if the model does not take the size, or does not tell.
static image_size output_size(tn_graph *model, image_size size, input_shaper *shape_of, const void *user) {
  size_t count = tn_graph_get_info(model)->input_count;
  tn_graph *g = NULL;
  require(tn_graph_create_with_limits(bounds(), &g));
  tn_value *values = allocate(count, sizeof *values);
  for (size_t i = 0; i < count; i++) {
    const tn_port *port = tn_graph_input(model, i);
    tn_shape shape = shape_of(user, i, size);
    values[i] = tn_input(g, port->name, port->type, &shape);
  }
  tn_value output = tn_call(g, model, TN_DESC(tn_call_desc, .inputs = values, .input_count = count), NULL);
  image_size found = output ? image_layout_of(&tn_value_port(g, output)->shape).size : (image_size){0};
  free(values);
  tn_graph_release(g);
  return found.width > 0 && found.height > 0 ? found : (image_size){0};
}

image_size size_in_proportion(tn_graph *model, image_size size, input_shaper *shape_of, const void *user) {
  const image_size trial = {(int64_t)3 * LARGEST_STRIDE, (int64_t)2 * LARGEST_STRIDE};
  image_size grown = output_size(model, trial, shape_of, user);
  if (!grown.width || grown.width * trial.height != grown.height * trial.width) return size;
  for (int64_t stride = 1; stride <= LARGEST_STRIDE; stride *= 2) {
    image_size padded = {(size.width + stride - 1) / stride * stride,
                         (size.height + stride - 1) / stride * stride};
    image_size found = output_size(model, padded, shape_of, user);
    if (found.width * trial.width == padded.width * grown.width &&
        found.height * trial.width == padded.height * grown.width)
      return padded;
  }
  return size;
}

// Where a padded picture's pixel comes from, along a side of this length.
static int64_t mirrored(int64_t at, int64_t length) {
  int64_t period = 2 * length, within = (at % period + period) % period;
  return within < length ? within : period - 1 - within;
}

void pad_picture(array *values, image_layout layout, image_size size) {
  tn_shape shape = values->shape;
  int64_t height = shape.dims[layout.row_axis], width = shape.dims[layout.row_axis + 1], planes = 1;
  if (width == size.width && height == size.height) return;
  for (int axis = 0; axis < layout.row_axis; axis++) planes *= shape.dims[axis];
  size_t pixel = array_bytes(values) / (size_t)(planes * height * width);
  shape.dims[layout.row_axis] = size.height;
  shape.dims[layout.row_axis + 1] = size.width;
  array padded = array_create(values->type, &shape);
  for (int64_t row = 0; row < planes * size.height; row++) {
    const char *from = (char *)values->data +
                       (row / size.height * height + mirrored(row % size.height, height)) * width * pixel;
    char *to = memcpy((char *)padded.data + row * size.width * pixel, from, width * pixel);
    for (int64_t x = width; x < size.width; x++)
      memcpy(to + x * pixel, from + mirrored(x, width) * pixel, pixel);
  }
  array_free(values);
  *values = padded;
}
