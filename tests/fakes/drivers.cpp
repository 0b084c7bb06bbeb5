// Stands in for libcuda.so.1 and libnvidia-ml.so.1, as far as listing and watching devices goes.
// Creating a context is missing, so a worker finds such a device unusable.
#include <algorithm>
#include <cstring>
#include <map>
#include <sstream>
#include <vector>

#include "fakes/fake_machine.hpp"

namespace {

using nlohmann::json;

// A card's UUID is the first byte repeated.
std::string uuid_start(const json& card) {
  std::ostringstream text;
  text << "GPU-" << std::hex << card["uuid"].get<int>();
  return text.str();
}

// In the order of the file, which stands for fastest first, unless told otherwise.
std::vector<json> visible_cards() {
  std::vector<json> cards = fake_machine("cuda").value("cards", json::array());
  if (std::getenv("CUDA_DEVICE_ORDER") != nullptr)
    std::ranges::sort(cards, {}, [](const json& card) { return card["bus"].get<int>(); });
  const char* mask = std::getenv("CUDA_VISIBLE_DEVICES");
  if (mask == nullptr) return cards;
  std::vector<json> visible;
  std::istringstream entries(mask);
  for (std::string entry; std::getline(entries, entry, ',');) {
    for (std::size_t i = 0; i < cards.size(); ++i) {
      if (entry == std::to_string(i) || entry.starts_with(uuid_start(cards[i])))
        visible.push_back(cards[i]);
    }
  }
  return visible;
}

json card_of(const void* handle) {
  return fake_machine("cuda")["cards"][reinterpret_cast<std::size_t>(handle) - 1];
}

struct ProcessInfo {
  unsigned pid;
  unsigned long long bytes;
  unsigned gpu_instance;
  unsigned compute_instance;
};

int list_processes(const void* device, const char* kind, unsigned* count, ProcessInfo* found) {
  *count = 0;
  for (const json& process : card_of(device).value(kind, json::array()))
    found[(*count)++] = {process[0], process[1]};
  return 0;
}

}  // namespace

// NOLINTBEGIN(readability-identifier-naming): these are the drivers' names
extern "C" {

int cuInit(unsigned /*flags*/) {
  misbehave_as_told(fake_machine("cuda"));
  return fake_machine("cuda").value("error", visible_cards().empty() ? 100 : 0);
}
int cuGetErrorString(int /*error*/, const char** text) {
  *text = "a fake fault";
  return 0;
}
int cuDriverGetVersion(int* version) {
  *version = 99'000;
  return 0;
}
int cuDeviceGetCount(int* count) {
  *count = static_cast<int>(visible_cards().size());
  return 0;
}
int cuDeviceGet(int* device, int ordinal) {
  *device = ordinal;
  return 0;
}
int cuDeviceGetName(char* name, int size, int device) {
  visible_cards()[device]["name"].get<std::string>().copy(name, size);
  return 0;
}
int cuDeviceGetUuid(char* uuid, int device) {
  std::memset(uuid, visible_cards()[device]["uuid"], 16);
  return 0;
}
int cuDeviceTotalMem_v2(std::size_t* bytes, int device) {
  *bytes = visible_cards()[device]["memory"];
  return 0;
}
int cuDeviceGetAttribute(int* value, int attribute, int device) {
  std::map<int, std::string> keys{{13, "khz"}, {16, "sms"},   {20, "mode"},
                                  {33, "bus"}, {75, "major"}, {76, "minor"}};
  *value = keys.contains(attribute) ? visible_cards()[device].value(keys[attribute], 0) : 0;
  return 0;
}

int nvmlInit_v2() {
  misbehave_as_told(fake_machine("nvml"));
  return fake_machine("nvml").value("error", 0);
}
int nvmlDeviceGetHandleByUUID(const char* uuid, std::size_t* handle) {
  *handle = 1;
  const json cuda = fake_machine("cuda");
  for (const json& card : cuda["cards"]) {
    if (std::string_view(uuid).starts_with(uuid_start(card))) return 0;
    ++*handle;
  }
  return 6;
}
int nvmlDeviceGetMemoryInfo(const void* device, unsigned long long* total_free_used) {
  const json card = card_of(device);
  total_free_used[0] = total_free_used[1] = card["memory"];
  for (const char* kind : {"compute", "graphics"}) {
    for (const json& process : card.value(kind, json::array()))
      total_free_used[1] -= process[1].get<unsigned long long>();
  }
  return 0;
}
int nvmlDeviceGetComputeRunningProcesses_v3(const void* device, unsigned* count,
                                            ProcessInfo* found) {
  return list_processes(device, "compute", count, found);
}
int nvmlDeviceGetGraphicsRunningProcesses_v3(const void* device, unsigned* count,
                                             ProcessInfo* found) {
  return list_processes(device, "graphics", count, found);
}
int nvmlDeviceGetP2PStatus(const void* one, const void* other, int /*capability*/, int* status) {
  *status = card_of(one).value("bridge", -1) == card_of(other).value("bridge", -2) ? 0 : 5;
  return 0;
}
}
// NOLINTEND(readability-identifier-naming)
