// What the manual's fragments of C take for granted. PAGE_<name> and UNDER_<heading> say where one stands.
#include <stdio.h>
#include <tenon/vulkan.h>

extern tn_device *device;
extern tn_graph *graph, *model, *g;
extern tn_pipeline *pipeline;
extern tn_arguments *arguments;
extern tn_heap *heap;
extern tn_result *result;
extern tn_tensor *tensor, *scores;
extern tn_event *done;
extern tn_stream *stream;
extern tn_sequence *s;
extern tn_kernel *kernel;
extern tn_package *package;
extern tn_tiling *tiling;
extern VkCommandBuffer command_buffer, commands;
extern float pixels[], input[4], output[4], alpha;

#if defined(PAGE_async)
extern tn_host_tensor frames[];
extern size_t count;
void show(void *frame, const tn_host_tensor *output);

#elif defined(PAGE_control_flow)
extern const tn_compile_desc *desc;
extern const tn_run_desc *run;

#elif defined(PAGE_generation) && defined(UNDER_in_a_frame)
extern tn_generation *text;

#elif defined(PAGE_frames)
enum { FACES = 4 };
extern struct frame {
  tn_image *small;
  tn_arguments *arguments;
  tn_heap *heap;
} *frame;
extern VkImage colour;
extern VkImageUsageFlags colour_usage;
extern tn_rect faces[FACES];
extern tn_compile_desc options;
extern tn_run_desc run;
extern uint32_t frame_number;
extern const void *weights;
extern size_t weight_bytes;
extern tn_sequence *change;
void draw_scene(VkCommandBuffer commands);
void draw_overlay(VkCommandBuffer commands);

#elif defined(PAGE_kernels) && defined(UNDER_in_a_graph)
extern tn_value x;

#elif defined(PAGE_kernels)
extern const char *source;
extern tn_tensor *x, *y;
bool read_next(float *input);
#endif
