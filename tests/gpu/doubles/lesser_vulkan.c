// A Vulkan driver that is lavapipe without the features named in the variable LACKING.
#include <dlfcn.h>
#include <stdlib.h>
#include <string.h>
#include <vulkan/vulkan_core.h>

static PFN_vkGetPhysicalDeviceFeatures2 get_features;

#define HIDE(type, Structure, name)                                                                \
  if (link->sType == VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_##type && strstr(getenv("LACKING"), #name)) \
  ((VkPhysicalDevice##Structure *)link)->name = VK_FALSE

static void get_fewer_features(VkPhysicalDevice device, VkPhysicalDeviceFeatures2 *features) {
  get_features(device, features);
  for (VkBaseOutStructure *link = (VkBaseOutStructure *)features; link; link = link->pNext) {
    HIDE(FEATURES_2, Features2, features.shaderFloat64);
    HIDE(FEATURES_2, Features2, features.shaderInt64);
    HIDE(SHADER_FLOAT16_INT8_FEATURES, ShaderFloat16Int8Features, shaderFloat16);
    HIDE(8BIT_STORAGE_FEATURES, 8BitStorageFeatures, storageBuffer8BitAccess);
    HIDE(16BIT_STORAGE_FEATURES, 16BitStorageFeatures, storageBuffer16BitAccess);
  }
}

PFN_vkVoidFunction vk_icdGetInstanceProcAddr(VkInstance instance, const char *name) {
  PFN_vkGetInstanceProcAddr find = dlsym(dlopen("libvulkan_lvp.so", RTLD_NOW), __func__);
  PFN_vkVoidFunction found = find(instance, name);
  if (!found || !strstr(name, "GetPhysicalDeviceFeatures2")) return found;
  get_features = (PFN_vkGetPhysicalDeviceFeatures2)found;
  return (PFN_vkVoidFunction)get_fewer_features;
}
