// Where frames go: a window's swapchain, or one image where there is no window.
#pragma once

#include "passes.h"

enum { MOST_TARGETS = 16 };

typedef struct screen {
  struct GLFWwindow *window; // NULL if there is none
  VkSurfaceFormatKHR format;
  VkImageLayout final_layout;
  VkExtent2D size;
  VkSwapchainKHR swapchain;
  image offscreen;
  uint32_t count, current;
  VkImageView views[MOST_TARGETS];
  VkFramebuffer targets[MOST_TARGETS];
  VkSemaphore drawn[MOST_TARGETS]; // null without a window
} screen;

// Opens a window if that is wanted and there is a display, and creates the GPU's instance and device.
void screen_open(screen *s, gpu *g, bool wants_window);
void screen_create_targets(screen *s, const gpu *g, const pass *overlay);
// Comes before gpu_destroy, and screen_close after it.
void screen_destroy_targets(screen *s, const gpu *g);
void screen_close(screen *s);

// Sets `current`. With a window, `acquired` is signalled when that target is free. False once it is closed.
bool screen_acquire(screen *s, const gpu *g, const pass *overlay, VkSemaphore acquired);
void screen_present(const screen *s, const gpu *g);
// Seconds: by the clock in a window, and else at 60 frames to each.
float screen_time(const screen *s, long frame);
