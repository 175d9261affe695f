// Built for MSVC's ABI, against tenon.lib. It has no C library, so it needs none of Microsoft's files. Its
// status is 0 if the DLL computes what it should.
#include <tenon/build.h>
#include <tenon/tenon.h>

__declspec(dllimport noreturn) void __stdcall ExitProcess(unsigned status);
int _fltused;

void *memset(void *to, int byte, size_t bytes) {
  for (size_t i = 0; i < bytes; i++) ((volatile char *)to)[i] = (char)byte;
  return to;
}

void start(void) {
  static const float x[] = {1, -2, 3};
  static const tn_host_tensor input = {"x", TN_TYPE_F32, {1, {3}}, x};
  tn_device *device;
  tn_graph *g;
  tn_pipeline *pipeline;
  tn_result *result;
  if (tn_device_create(TN_DESC(tn_device_desc, .units = TN_UNIT_CPU), &device) || tn_graph_create(&g))
    ExitProcess(1);
  tn_value positive = tn_relu(g, tn_input(g, "x", TN_TYPE_F32, &input.shape));
  tn_output(g, "y", tn_sum(g, tn_mul(g, positive, tn_scalar(g, TN_TYPE_F32, 2.5))));
  if (tn_compile(device, g, TN_DESC(tn_compile_desc, .precision = TN_PRECISION_FP32), &pipeline) ||
      tn_run(pipeline, TN_DESC(tn_run_desc, .inputs = &input, .input_count = 1), &result))
    ExitProcess(2);
  ExitProcess(*(const float *)tn_result_output(result, 0)->data == 10 ? 0 : 3);
}
