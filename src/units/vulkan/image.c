#include "units/vulkan/image.h"

enum { SAMPLED_BINDING, STORAGE_BINDING, BINDING_COUNT };

// An origin shares a word with another: see texel.glsl.
#define MOST_EXTENT 65536u

typedef struct format_row {
  VkFormat format;
  int channels;
  VkFormat unorm; // of an sRGB format: the same bytes without the curve
  bool is_depth;
  tn_type integers; // as in vulkan_image
  int bits;
} format_row;

#define COLOUR(name, channels) {VK_FORMAT_##name, channels}
#define BYTES(order, pack, channels)                                              \
  COLOUR(order##_UNORM##pack, channels), COLOUR(order##_SNORM##pack, channels), { \
    VK_FORMAT_##order##_SRGB##pack, channels, VK_FORMAT_##order##_UNORM##pack     \
  }
#define SHORTS(order, channels) \
  COLOUR(order##_UNORM, channels), COLOUR(order##_SNORM, channels), COLOUR(order##_SFLOAT, channels)
#define INTEGERS(order, channels, bits)                                  \
  {VK_FORMAT_##order##_UINT, channels, .integers = TN_TYPE_U32, bits}, { \
    VK_FORMAT_##order##_SINT, channels, .integers = TN_TYPE_I32, bits    \
  }
#define DEPTH(name) {VK_FORMAT_##name, 1, VK_FORMAT_UNDEFINED, true}

static const format_row formats[] = {
    BYTES(R8, , 1),
    BYTES(R8G8, , 2),
    BYTES(R8G8B8A8, , 4),
    BYTES(B8G8R8A8, , 4),
    BYTES(A8B8G8R8, _PACK32, 4),
    SHORTS(R16, 1),
    SHORTS(R16G16, 2),
    SHORTS(R16G16B16A16, 4),
    COLOUR(R32_SFLOAT, 1),
    COLOUR(R32G32_SFLOAT, 2),
    COLOUR(R32G32B32A32_SFLOAT, 4),
    COLOUR(A2B10G10R10_UNORM_PACK32, 4),
    COLOUR(A2R10G10B10_UNORM_PACK32, 4),
    COLOUR(B10G11R11_UFLOAT_PACK32, 3),
    COLOUR(E5B9G9R9_UFLOAT_PACK32, 3),
    COLOUR(R5G6B5_UNORM_PACK16, 3),
    INTEGERS(R8, 1, 8),
    INTEGERS(R8G8, 2, 8),
    INTEGERS(R8G8B8A8, 4, 8),
    INTEGERS(R16, 1, 16),
    INTEGERS(R16G16, 2, 16),
    INTEGERS(R16G16B16A16, 4, 16),
    INTEGERS(R32, 1, 32),
    INTEGERS(R32G32, 2, 32),
    INTEGERS(R32G32B32A32, 4, 32),
    DEPTH(D16_UNORM),
    DEPTH(X8_D24_UNORM_PACK32),
    DEPTH(D32_SFLOAT),
    DEPTH(D24_UNORM_S8_UINT),
    DEPTH(D32_SFLOAT_S8_UINT),
};

typedef struct planar_row {
  VkFormat format;
  size_t planes;
  uint32_t share_x, share_y; // the pixels that share their chroma
  bool is_deep;
} planar_row;

#define SAMPLINGS(three, two, pack, is_deep)                          \
  {VK_FORMAT_##three##_3PLANE_420_UNORM##pack, 3, 2, 2, is_deep},     \
      {VK_FORMAT_##three##_3PLANE_422_UNORM##pack, 3, 2, 1, is_deep}, \
      {VK_FORMAT_##three##_3PLANE_444_UNORM##pack, 3, 1, 1, is_deep}, \
      {VK_FORMAT_##two##_2PLANE_420_UNORM##pack, 2, 2, 2, is_deep},   \
      {VK_FORMAT_##two##_2PLANE_422_UNORM##pack, 2, 2, 1, is_deep}, { \
    VK_FORMAT_##two##_2PLANE_444_UNORM##pack##_EXT, 2, 1, 1, is_deep  \
  }

static const planar_row planar_formats[] = {
    SAMPLINGS(G8_B8_R8, G8_B8R8, , false),
    SAMPLINGS(G10X6_B10X6_R10X6, G10X6_B10X6R10X6, _3PACK16, true),
    SAMPLINGS(G12X4_B12X4_R12X4, G12X4_B12X4R12X4, _3PACK16, true),
    SAMPLINGS(G16_B16_R16, G16_B16R16, , true),
};

tn_status vulkan_kernel_layout_create(vulkan_device *device) {
  VkDescriptorSetLayoutBinding bindings[] = {
      {SAMPLED_BINDING, VK_DESCRIPTOR_TYPE_SAMPLED_IMAGE, 1, VK_SHADER_STAGE_COMPUTE_BIT},
      {STORAGE_BINDING, VK_DESCRIPTOR_TYPE_STORAGE_IMAGE, 1, VK_SHADER_STAGE_COMPUTE_BIT}};
  VkDescriptorSetLayoutCreateInfo set = {VK_STRUCTURE_TYPE_DESCRIPTOR_SET_LAYOUT_CREATE_INFO,
                                         .bindingCount = BINDING_COUNT, .pBindings = bindings};
  VkResult result =
      device->vk.CreateDescriptorSetLayout(device->handle, &set, NULL, &device->image_layout.set_layout);
  TRY(vulkan_object_adopt(device, &device->image_layout, VK_OBJECT_TYPE_DESCRIPTOR_SET_LAYOUT, result,
                          "create a descriptor set layout"));

  const VkPhysicalDeviceLimits *limits = &device->physical.limits;
  VkDescriptorSetLayout sets[PLAN_MAX_READS + 1];
  uint32_t count = 0;
  while (count < COUNT_OF(sets) && count < limits->maxBoundDescriptorSets &&
         count < limits->maxPerStageDescriptorStorageImages)
    sets[count++] = device->image_layout.set_layout;
  device->physical.caps.step_images = count;
  VkPushConstantRange constants = {VK_SHADER_STAGE_COMPUTE_BIT, 0, sizeof(kernel_arguments)};
  VkPipelineLayoutCreateInfo info = {
      VK_STRUCTURE_TYPE_PIPELINE_LAYOUT_CREATE_INFO, NULL, 0, count, sets, 1, &constants};
  result = device->vk.CreatePipelineLayout(device->handle, &info, NULL, &device->layout.layout);
  return vulkan_object_adopt(device, &device->layout, VK_OBJECT_TYPE_PIPELINE_LAYOUT, result,
                             "create a pipeline layout");
}

// Makes a length of 0 reach the edge. False if the span is empty or passes it.
static bool settle_span(int32_t start, uint32_t *length, uint32_t whole, uint32_t mip_level) {
  uint32_t edge = whole >> mip_level ? whole >> mip_level : 1;
  if (start < 0 || (uint32_t)start >= edge) return false;
  if (*length == 0) *length = edge - start;
  return *length <= edge - start;
}

static tn_status settle_region(tn_vulkan_image_desc *desc) {
  uint32_t width = desc->extent.width, height = desc->extent.height;
  if (width == 0 || height == 0 || width > MOST_EXTENT || height > MOST_EXTENT)
    return fail(TN_ERROR_ARGUMENT, "the image's `extent` is %ux%u. Give the one that it was created with.",
                width, height);
  if (desc->mip_level >= 32 || (width | height) >> desc->mip_level == 0)
    return fail(TN_ERROR_ARGUMENT, "an image of %ux%u has no mip level %u", width, height, desc->mip_level);
  VkRect2D *region = &desc->region;
  if (!settle_span(region->offset.x, &region->extent.width, width, desc->mip_level) ||
      !settle_span(region->offset.y, &region->extent.height, height, desc->mip_level))
    return fail(TN_ERROR_ARGUMENT,
                "a region of %ux%u at (%d, %d) is not within level %u of an image of %ux%u",
                region->extent.width, region->extent.height, region->offset.x, region->offset.y,
                desc->mip_level, width, height);
  if (desc->array_layers == 0) desc->array_layers = 1;
  if (desc->layer_count == 0) desc->layer_count = 1;
  if ((uint64_t)desc->first_layer + desc->layer_count > desc->array_layers)
    return fail(TN_ERROR_ARGUMENT, "%u layers from layer %u on are not within the image's %u `array_layers`",
                desc->layer_count, desc->first_layer, desc->array_layers);
  return TN_OK;
}

// Makes a settled description that of its plane, as a view has it.
static tn_status settle_plane(vulkan_image *image) {
  tn_vulkan_image_desc *desc = &image->desc;
  const planar_row *row = planar_formats, *end = row + COUNT_OF(planar_formats);
  while (row < end && row->format != desc->format) row++;
  if (desc->plane >= (row < end ? row->planes : 1))
    return fail(TN_ERROR_ARGUMENT, "the image's format, VkFormat %d, has no plane %zu", (int)desc->format,
                desc->plane);
  if (row == end) return TN_OK;
  if (!(desc->flags & VK_IMAGE_CREATE_MUTABLE_FORMAT_BIT))
    return fail(TN_ERROR_ARGUMENT,
                "the image has planes, and its flags lack VK_IMAGE_CREATE_MUTABLE_FORMAT_BIT");
  VkRect2D *at = &desc->region;
  if ((at->offset.x | at->extent.width) % row->share_x || (at->offset.y | at->extent.height) % row->share_y)
    return fail(TN_ERROR_ARGUMENT, "a region of %ux%u at (%d, %d) parts pixels that share their chroma",
                at->extent.width, at->extent.height, at->offset.x, at->offset.y);
  if (desc->plane)
    *at = (VkRect2D){{at->offset.x / (int32_t)row->share_x, at->offset.y / (int32_t)row->share_y},
                     {at->extent.width / row->share_x, at->extent.height / row->share_y}};
  static const VkFormat views[2][2] = {{VK_FORMAT_R8_UNORM, VK_FORMAT_R8G8_UNORM},
                                       {VK_FORMAT_R16_UNORM, VK_FORMAT_R16G16_UNORM}};
  desc->format = views[row->is_deep][desc->plane && row->planes == 2];
  image->aspect = VK_IMAGE_ASPECT_PLANE_0_BIT << desc->plane;
  return TN_OK;
}

static bool is_readable_in(VkImageLayout layout, bool is_depth) {
  if (layout == VK_IMAGE_LAYOUT_DEPTH_STENCIL_READ_ONLY_OPTIMAL ||
      layout == VK_IMAGE_LAYOUT_DEPTH_READ_ONLY_OPTIMAL ||
      layout == VK_IMAGE_LAYOUT_DEPTH_READ_ONLY_STENCIL_ATTACHMENT_OPTIMAL)
    return is_depth;
  return layout == VK_IMAGE_LAYOUT_GENERAL || layout == VK_IMAGE_LAYOUT_SHADER_READ_ONLY_OPTIMAL ||
         layout == VK_IMAGE_LAYOUT_READ_ONLY_OPTIMAL_KHR;
}

// Those of `formats` that shaderStorageImageWriteWithoutFormat says nothing of.
static bool lacks_glsl_name(VkFormat format) {
  static const VkFormat unnamed[] = {VK_FORMAT_B8G8R8A8_UNORM,           VK_FORMAT_B8G8R8A8_SNORM,
                                     VK_FORMAT_A8B8G8R8_UNORM_PACK32,    VK_FORMAT_A8B8G8R8_SNORM_PACK32,
                                     VK_FORMAT_A2R10G10B10_UNORM_PACK32, VK_FORMAT_E5B9G9R9_UFLOAT_PACK32,
                                     VK_FORMAT_R5G6B5_UNORM_PACK16};
  for (size_t i = 0; i < COUNT_OF(unnamed); i++)
    if (unnamed[i] == format) return true;
  return false;
}

static VkFormatFeatureFlags2KHR format_features(const vulkan_device *device, VkFormat format) {
  VkFormatProperties3KHR more = {VK_STRUCTURE_TYPE_FORMAT_PROPERTIES_3_KHR};
  VkFormatProperties2 properties = {VK_STRUCTURE_TYPE_FORMAT_PROPERTIES_2,
                                    device->physical.has_format_flags2 ? &more : NULL};
  device->instance.vk.GetPhysicalDeviceFormatProperties2(device->physical.handle, format, &properties);
  return properties.formatProperties.optimalTilingFeatures | more.optimalTilingFeatures;
}

static bool can_store(const vulkan_device *device, VkFormat format) {
  VkFormatFeatureFlags2KHR features = format_features(device, format);
  return features & VK_FORMAT_FEATURE_STORAGE_IMAGE_BIT &&
         (!lacks_glsl_name(format) || features & VK_FORMAT_FEATURE_2_STORAGE_WRITE_WITHOUT_FORMAT_BIT_KHR);
}

static const char *read_obstacle(const vulkan_device *device, const tn_vulkan_image_desc *desc) {
  if (!(desc->usage & VK_IMAGE_USAGE_SAMPLED_BIT)) return "its usage lacks VK_IMAGE_USAGE_SAMPLED_BIT";
  if (!(format_features(device, desc->format) & VK_FORMAT_FEATURE_SAMPLED_IMAGE_BIT))
    return "this device can't sample its format";
  return NULL;
}

static const char *write_obstacle(const vulkan_device *device, const tn_vulkan_image_desc *desc,
                                  const format_row *row) {
  if (!(desc->usage & VK_IMAGE_USAGE_STORAGE_BIT)) return "its usage lacks VK_IMAGE_USAGE_STORAGE_BIT";
  if (row->unorm && !(desc->flags & VK_IMAGE_CREATE_MUTABLE_FORMAT_BIT))
    return "its format is sRGB, and its flags lack VK_IMAGE_CREATE_MUTABLE_FORMAT_BIT";
  if (row->is_depth || !can_store(device, row->unorm ? row->unorm : row->format))
    return "this device's shaders can't store its format";
  return NULL;
}

static tn_status add_view(vulkan_device *device, vulkan_image *image, const format_row *row, bool writes) {
  const tn_vulkan_image_desc *desc = &image->desc;
  VkImageViewUsageCreateInfo usage = {VK_STRUCTURE_TYPE_IMAGE_VIEW_USAGE_CREATE_INFO, NULL,
                                      writes ? VK_IMAGE_USAGE_STORAGE_BIT : VK_IMAGE_USAGE_SAMPLED_BIT};
  VkImageViewCreateInfo info = {
      VK_STRUCTURE_TYPE_IMAGE_VIEW_CREATE_INFO,
      &usage,
      .image = desc->image,
      .viewType = VK_IMAGE_VIEW_TYPE_2D_ARRAY,
      .format = writes && row->unorm ? row->unorm : row->format,
      .subresourceRange = {row->is_depth ? VK_IMAGE_ASPECT_DEPTH_BIT : image->aspect, desc->mip_level, 1,
                           desc->first_layer, desc->layer_count}};
  vulkan_object *view = writes ? &image->storage : &image->sampled;
  VkResult result = device->vk.CreateImageView(device->handle, &info, NULL, &view->image_view);
  TRY(vulkan_object_adopt(device, view, VK_OBJECT_TYPE_IMAGE_VIEW, result, "create an image view"));
  VkDescriptorImageInfo descriptor = {VK_NULL_HANDLE, view->image_view,
                                      writes ? VK_IMAGE_LAYOUT_GENERAL : desc->read_layout};
  VkWriteDescriptorSet write = {VK_STRUCTURE_TYPE_WRITE_DESCRIPTOR_SET,
                                .dstSet = image->set,
                                .dstBinding = writes ? STORAGE_BINDING : SAMPLED_BINDING,
                                .descriptorCount = 1,
                                .descriptorType = writes ? VK_DESCRIPTOR_TYPE_STORAGE_IMAGE
                                                         : VK_DESCRIPTOR_TYPE_SAMPLED_IMAGE,
                                .pImageInfo = &descriptor};
  device->vk.UpdateDescriptorSets(device->handle, 1, &write, 0, NULL);
  return TN_OK;
}

static tn_status allocate_set(vulkan_device *device, vulkan_image *image) {
  VkDescriptorPoolSize sizes[] = {{VK_DESCRIPTOR_TYPE_SAMPLED_IMAGE, 1},
                                  {VK_DESCRIPTOR_TYPE_STORAGE_IMAGE, 1}};
  VkDescriptorPoolCreateInfo pool = {VK_STRUCTURE_TYPE_DESCRIPTOR_POOL_CREATE_INFO, .maxSets = 1,
                                     .poolSizeCount = BINDING_COUNT, .pPoolSizes = sizes};
  VkResult result =
      device->vk.CreateDescriptorPool(device->handle, &pool, NULL, &image->pool.descriptor_pool);
  TRY(vulkan_object_adopt(device, &image->pool, VK_OBJECT_TYPE_DESCRIPTOR_POOL, result,
                          "create a descriptor pool"));
  VkDescriptorSetAllocateInfo info = {VK_STRUCTURE_TYPE_DESCRIPTOR_SET_ALLOCATE_INFO, NULL,
                                      image->pool.descriptor_pool, 1, &device->image_layout.set_layout};
  return vulkan_check(device->vk.AllocateDescriptorSets(device->handle, &info, &image->set),
                      "allocate a descriptor set");
}

tn_status vulkan_image_create(vulkan_device *device, const tn_vulkan_image_desc *desc, vulkan_image *image) {
  if (!desc->image) return fail(TN_ERROR_ARGUMENT, "tn_vulkan_image_desc has no `image`");
  *image = (vulkan_image){*desc, VK_IMAGE_ASPECT_COLOR_BIT};
  TRY(settle_region(&image->desc));
  TRY(settle_plane(image));
  desc = &image->desc;
  const format_row *row = formats;
  while (row < formats + COUNT_OF(formats) && row->format != desc->format) row++;
  if (row == formats + COUNT_OF(formats))
    return fail(TN_ERROR_ARGUMENT,
                "the image's format, VkFormat %d, is not one that Tenon takes. "
                "Use one such as R8G8B8A8_UNORM, R16G16B16A16_SFLOAT or R32_UINT.",
                (int)desc->format);
  image->channels = row->channels;
  image->integers = row->integers;
  image->spare_bits = row->bits ? 32 - (uint32_t)row->bits : 0;
  image->is_srgb = row->unorm != VK_FORMAT_UNDEFINED;
  image->read_obstacle = read_obstacle(device, desc);
  image->write_obstacle = write_obstacle(device, desc, row);
  if (!desc->read_layout) image->desc.read_layout = VK_IMAGE_LAYOUT_GENERAL;
  if (!is_readable_in(image->desc.read_layout, row->is_depth))
    return fail(TN_ERROR_ARGUMENT, "shaders can't read the image in VkImageLayout %d",
                (int)desc->read_layout);
  if (image->read_obstacle && image->write_obstacle)
    return fail(TN_ERROR_ARGUMENT, "the image can't be an input, as %s, nor an output, as %s",
                image->read_obstacle, image->write_obstacle);
  TRY(allocate_set(device, image));
  if (!image->read_obstacle) TRY(add_view(device, image, row, false));
  return image->write_obstacle ? TN_OK : add_view(device, image, row, true);
}

void vulkan_image_destroy(vulkan_device *device, vulkan_image *image) {
  vulkan_object_destroy(device, &image->pool);
  vulkan_object_destroy(device, &image->sampled);
  vulkan_object_destroy(device, &image->storage);
}

static bool spans_meet(int64_t a, int64_t a_length, int64_t b, int64_t b_length) {
  return a < b + b_length && b < a + a_length;
}

bool vulkan_images_overlap(const vulkan_image *a, const vulkan_image *b) {
  const tn_vulkan_image_desc *x = &a->desc, *y = &b->desc;
  return x->image == y->image && x->plane == y->plane && x->mip_level == y->mip_level &&
         spans_meet(x->first_layer, x->layer_count, y->first_layer, y->layer_count) &&
         spans_meet(x->region.offset.x, x->region.extent.width, y->region.offset.x, y->region.extent.width) &&
         spans_meet(x->region.offset.y, x->region.extent.height, y->region.offset.y, y->region.extent.height);
}

bool vulkan_images_bind(const vulkan_device *device, VkCommandBuffer buffer, const plan *p, size_t step_index,
                        kernel_arguments *arguments) {
  const plan_step *step = &p->steps.items[step_index];
  VkDescriptorSet sets[PLAN_MAX_READS + 1];
  uint32_t count = 0;
  for (int i = 0; i <= step->read_count; i++) {
    const plan_tensor *tensor = p->tensor_of[i ? step->reads[i - 1] : step->root];
    if (!tensor || !tensor->is_image) continue;
    if (!(arguments->tensors[i] & 1)) return false;
    // NOLINTNEXTLINE(performance-no-int-to-ptr): see vulkan_image_base
    const vulkan_image *image = (const vulkan_image *)(uintptr_t)(arguments->tensors[i] - 1);
    VkOffset2D origin = image->desc.region.offset;
    uint64_t form = image->integers ? image->spare_bits : image->is_srgb;
    arguments->tensors[i] = form << 32 | (uint64_t)origin.y << 16 | (uint64_t)origin.x;
    sets[count++] = image->set;
  }
  if (count)
    device->vk.CmdBindDescriptorSets(buffer, VK_PIPELINE_BIND_POINT_COMPUTE, device->layout.layout, 0, count,
                                     sets, 0, NULL);
  return true;
}
