#include "screen.h"

// After Vulkan's header, so that it declares its surface function.
#define GLFW_INCLUDE_NONE
#include <GLFW/glfw3.h>

enum { MOST_FORMATS = 64 };

static GLFWwindow *open_window(void) {
  if (!glfwInit()) return NULL;
  glfwWindowHint(GLFW_CLIENT_API, GLFW_NO_API);
  return glfwCreateWindow((int)LARGE.width, (int)LARGE.height, "Tenon: upscaler", NULL, NULL);
}

// The scene's colours are sRGB already, so the format must store them as they are.
static VkSurfaceFormatKHR choose_format(const gpu *g) {
  VkSurfaceFormatKHR formats[MOST_FORMATS];
  uint32_t count = MOST_FORMATS;
  CHECK(vkGetPhysicalDeviceSurfaceFormatsKHR(g->physical, g->surface, &count, formats));
  for (uint32_t i = 0; i < count; i++)
    if (formats[i].format == VK_FORMAT_B8G8R8A8_UNORM || formats[i].format == COLOUR_FORMAT)
      return formats[i];
  return formats[0];
}

void screen_open(screen *s, gpu *g, bool wants_window) {
  *s = (screen){wants_window ? open_window() : NULL, {COLOUR_FORMAT}, VK_IMAGE_LAYOUT_GENERAL, LARGE};
  uint32_t count = 0;
  const char **extensions = s->window ? glfwGetRequiredInstanceExtensions(&count) : NULL;
  gpu_create_instance(g, extensions, count);
  if (s->window) CHECK(glfwCreateWindowSurface(g->instance, s->window, NULL, &g->surface));
  gpu_create_device(g);
  if (!s->window) return;
  s->format = choose_format(g);
  s->final_layout = VK_IMAGE_LAYOUT_PRESENT_SRC_KHR;
}

static VkExtent2D window_size(const screen *s) {
  int width, height;
  glfwGetFramebufferSize(s->window, &width, &height);
  return (VkExtent2D){(uint32_t)width, (uint32_t)height};
}

static void create_swapchain(screen *s, const gpu *g) {
  VkSurfaceCapabilitiesKHR can;
  CHECK(vkGetPhysicalDeviceSurfaceCapabilitiesKHR(g->physical, g->surface, &can));
  s->size = can.currentExtent.width == UINT32_MAX ? window_size(s) : can.currentExtent;
  VkSwapchainCreateInfoKHR info = {
      VK_STRUCTURE_TYPE_SWAPCHAIN_CREATE_INFO_KHR,
      .surface = g->surface,
      .minImageCount = can.minImageCount + (can.minImageCount != can.maxImageCount),
      .imageFormat = s->format.format,
      .imageColorSpace = s->format.colorSpace,
      .imageExtent = s->size,
      .imageArrayLayers = 1,
      .imageUsage = VK_IMAGE_USAGE_COLOR_ATTACHMENT_BIT,
      .preTransform = can.currentTransform,
      .compositeAlpha = can.supportedCompositeAlpha & -can.supportedCompositeAlpha,
      .presentMode = VK_PRESENT_MODE_FIFO_KHR,
      .clipped = VK_TRUE};
  CHECK(vkCreateSwapchainKHR(g->device, &info, NULL, &s->swapchain));
  VkImage images[MOST_TARGETS];
  CHECK(vkGetSwapchainImagesKHR(g->device, s->swapchain, &s->count, NULL));
  if (s->count > MOST_TARGETS) stop("the swapchain has too many images", "");
  CHECK(vkGetSwapchainImagesKHR(g->device, s->swapchain, &s->count, images));
  for (uint32_t i = 0; i < s->count; i++) {
    s->views[i] = image_view(g, images[i], s->format.format);
    CHECK(vkCreateSemaphore(g->device, &(VkSemaphoreCreateInfo){VK_STRUCTURE_TYPE_SEMAPHORE_CREATE_INFO},
                            NULL, &s->drawn[i]));
  }
}

void screen_create_targets(screen *s, const gpu *g, const pass *overlay) {
  if (s->window) {
    create_swapchain(s, g);
  } else {
    s->offscreen = image_create(g, s->size, COLOUR_FORMAT, VK_SAMPLE_COUNT_1_BIT,
                                VK_IMAGE_USAGE_COLOR_ATTACHMENT_BIT | VK_IMAGE_USAGE_TRANSFER_SRC_BIT);
    s->views[0] = image_view(g, s->offscreen.handle, COLOUR_FORMAT);
    s->count = 1;
  }
  for (uint32_t i = 0; i < s->count; i++)
    s->targets[i] = framebuffer_create(g, overlay, s->size, &s->views[i], 1);
}

void screen_destroy_targets(screen *s, const gpu *g) {
  for (uint32_t i = 0; i < s->count; i++) {
    vkDestroyFramebuffer(g->device, s->targets[i], NULL);
    vkDestroyImageView(g->device, s->views[i], NULL);
    vkDestroySemaphore(g->device, s->drawn[i], NULL);
  }
  if (s->window)
    vkDestroySwapchainKHR(g->device, s->swapchain, NULL);
  else
    image_destroy(g, &s->offscreen);
}

void screen_close(screen *s) {
  if (s->window) glfwDestroyWindow(s->window);
  glfwTerminate();
}

bool screen_acquire(screen *s, const gpu *g, const pass *overlay, VkSemaphore acquired) {
  if (!s->window) return true;
  for (glfwPollEvents(); !glfwWindowShouldClose(s->window); glfwPollEvents()) {
    VkExtent2D size = window_size(s);
    if (size.width == 0 || size.height == 0) { // minimised
      glfwWaitEvents();
      continue;
    }
    VkResult result = VK_ERROR_OUT_OF_DATE_KHR;
    if (size.width == s->size.width && size.height == s->size.height)
      result =
          vkAcquireNextImageKHR(g->device, s->swapchain, UINT64_MAX, acquired, VK_NULL_HANDLE, &s->current);
    if (result != VK_ERROR_OUT_OF_DATE_KHR) {
      check_vulkan(result, "vkAcquireNextImageKHR");
      return true;
    }
    CHECK(vkDeviceWaitIdle(g->device));
    screen_destroy_targets(s, g);
    screen_create_targets(s, g, overlay);
  }
  return false;
}

void screen_present(const screen *s, const gpu *g) {
  if (!s->window) return;
  VkPresentInfoKHR info = {
      VK_STRUCTURE_TYPE_PRESENT_INFO_KHR, NULL, 1, &s->drawn[s->current], 1, &s->swapchain, &s->current};
  VkResult result = vkQueuePresentKHR(g->queue, &info);
  if (result != VK_ERROR_OUT_OF_DATE_KHR) check_vulkan(result, "vkQueuePresentKHR");
}

float screen_time(const screen *s, long frame) {
  return s->window ? (float)glfwGetTime() : (float)frame / 60;
}
