// A kernel of your own in a sequence: three dispatches, evaluated three times.
#include <stdio.h>
#include <stdlib.h>
#include <tenon/sequence.h>

static const char source[] = "#version 450\n"
                             "layout(local_size_x = 64) in;\n"
                             "layout(constant_id = 0) const float scale = 1;\n"
                             "layout(push_constant) uniform Step { float weight; };\n"
                             "layout(binding = 0) buffer X { float x[]; };\n"
                             "layout(binding = 1) buffer Sums { float sums[]; };\n"
                             "void main() {\n"
                             "  uint i = gl_GlobalInvocationID.x;\n"
                             "  if (i < sums.length()) sums[i] += scale * weight * x[i];\n"
                             "}\n";

static void check(tn_status status) {
  if (status == TN_OK) return;
  fprintf(stderr, "kernel: %s\n", tn_last_error());
  exit(EXIT_FAILURE);
}

int main(void) {
  tn_device *device;
  tn_tensor *x, *sums;
  tn_kernel *kernel;
  tn_sequence *sequence;
  float input[3] = {1, 2, 3}, output[3] = {0};
  check(tn_device_create(NULL, &device));
  check(tn_tensor_create(device,
                         TN_DESC(tn_tensor_desc, .type = TN_TYPE_F32, .shape = {1, {3}}, .data = input), &x));
  check(tn_tensor_create(
      device, TN_DESC(tn_tensor_desc, .type = TN_TYPE_F32, .shape = {1, {3}}, .data = output), &sums));
  tn_kernel_constant scale = {.id = 0, .value = 10};
  check(tn_kernel_create(
      device, TN_DESC(tn_kernel_desc, .glsl = source, .constants = &scale, .constant_count = 1), &kernel));

  check(tn_sequence_create(device, &sequence));
  const float weights[] = {1, 2, 4};
  for (int i = 0; i < 3; i++)
    tn_sequence_dispatch(
        sequence, TN_DESC(tn_dispatch_desc, .kernel = kernel, TN_TENSORS(x, sums), TN_PUSH(weights[i])));
  for (int i = 0; i < 3; i++) check(tn_sequence_evaluate(sequence));
  check(tn_sequence_evaluate(tn_sequence_download(tn_sequence_clear(sequence), output, sums, sizeof output)));
  printf("%g %g %g\n", output[0], output[1], output[2]); // 3 * 10 * (1 + 2 + 4) times the input

  tn_sequence_release(sequence);
  tn_kernel_release(kernel);
  tn_tensor_release(sums);
  tn_tensor_release(x);
  tn_device_release(device);
  return 0;
}
