// Stands in for libcuda.so.1 and libnvidia-ml.so.1, as far as listing and watching devices goes.
// Creating a context is missing, so a worker finds such a device unusable.
#include <algorithm>
#include <cstdlib>
#include <cstring>
#include <sstream>

#include "fakes/fake_machine.hpp"

namespace {

using nlohmann::json;

constexpr int kNotSupported = 3;
constexpr int kNotFound = 6;
constexpr int kTimeout = 10;
constexpr int kGpuIsLost = 15;
constexpr std::uint64_t kXidEvent = 8;

// For each card that is registered for events, how many of its Xids are past.
std::map<std::size_t, std::size_t> xids_past;

std::map<const std::byte*, std::size_t> pinned;

bool is_instance(const json& device) {
  return device.contains("of_card");
}

// A device's UUID is the first byte repeated.
std::string uuid_of(const json& device) {
  std::ostringstream text;
  text << (is_instance(device) ? "MIG" : "GPU") << std::hex;
  for (const int bytes : {4, 2, 2, 2, 6}) {
    text << '-';
    for (int i = 0; i < bytes; ++i) text << device["uuid"].get<int>();
  }
  return text.str();
}

// The cards, then the MIG instances of all. NVML's handles count these from 1.
std::vector<json> all_devices() {
  std::vector<json> devices = fake_machine("cuda").value("cards", json::array());
  const std::size_t cards = devices.size();
  for (std::size_t card = 0; card < cards; ++card) {
    for (json instance : devices[card].value("instances", json::array())) {
      instance["of_card"] = card + 1;
      devices.push_back(instance);
    }
  }
  return devices;
}

// In the order of the file, which stands for fastest first, unless told otherwise.
std::vector<json> visible_cards() {
  std::vector<json> cards = all_devices();
  std::erase_if(cards, [](const json& card) { return card.contains("instances"); });
  if (std::getenv("CUDA_DEVICE_ORDER") != nullptr)
    std::ranges::stable_sort(cards, {}, [](const json& card) { return card["bus"].get<int>(); });
  if (const char* mask = std::getenv("CUDA_VISIBLE_DEVICES")) {
    std::vector<json> visible;
    std::istringstream entries(mask);
    for (std::string entry; std::getline(entries, entry, ',');) {
      for (std::size_t i = 0; i < cards.size(); ++i) {
        if (entry == std::to_string(i) ||
            (entry.size() > 4 && uuid_of(cards[i]).starts_with(entry)))
          visible.push_back(cards[i]);
      }
    }
    cards = visible;
  }
  // One process gets one MIG instance, and then no whole card.
  const auto instance = std::ranges::find_if(cards, is_instance);
  return instance != cards.end() ? std::vector<json>(1, *instance) : cards;
}

json device_at(std::size_t handle) {
  json device = all_devices().at(handle - 1);
  std::error_code none;
  for (const auto& file : std::filesystem::directory_iterator(fake_contexts(), none)) {
    const std::string pid = file.path().filename();
    int bus = 0;
    std::uint64_t bytes = 0;
    int load = 0;
    std::ifstream context(file.path());
    // A process that has ended has no command line, even before it is reaped.
    if (std::ifstream("/proc/" + pid + "/cmdline").get() == EOF || !(context >> bus >> bytes) ||
        bus != device["bus"] || checkpoint_state(std::stoi(pid)) == 2)
      continue;
    context >> load;
    device["compute"].push_back({std::stoi(pid), bytes, load});
    device["load"] = std::min(100, device.value("load", 0) + load);
    if (std::filesystem::exists(fake_contexts() / (pid + ".client")))
      device["mps"].push_back({std::stoi(pid), bytes});
  }
  return device;
}

std::string driver_version() {
  return fake_machine("nvml").value("version", "580.65.06");
}

int copy_text(const std::string& text, char* into) {
  std::memcpy(into, text.c_str(), text.size() + 1);
  return 0;
}

// A record is a pid, the bytes and two instance ids, and in one release a further 8 bytes.
int list_processes(std::size_t device, const char* kind, unsigned* count, std::uint64_t* words) {
  const std::size_t record_words = driver_version() == "535.86.10" ? 4 : 3;
  *count = 0;
  for (const json& process : device_at(device).value(kind, json::array())) {
    std::uint64_t* record = words + (record_words * (*count)++);
    std::fill_n(record, record_words, UINT64_MAX);
    record[0] = process[0];
    record[1] = process[1];
  }
  return 0;
}

}  // namespace

// NOLINTBEGIN(readability-identifier-naming): these are the drivers' names
extern "C" {

int cuInit(unsigned /*flags*/) {
  misbehave_as_told(fake_machine("cuda"));
  return fake_machine("cuda").value("error", visible_cards().empty() ? 100 : 0);
}

// A process breaks its context by setting this variable.
int cuCtxSynchronize() {
  constexpr int kIllegalAddress = 700;
  return std::getenv("FAKE_ILLEGAL_ADDRESS") != nullptr ? kIllegalAddress : 0;
}

// A process has a context by setting this variable.
int cuCtxGetCurrent(void** context) {
  *context = std::getenv("FAKE_CONTEXT");
  return 0;
}

int cuMemHostRegister_v2(const std::byte* start, std::size_t bytes, unsigned /*flags*/) {
  pinned[start] = bytes;
  return 0;
}

int cuMemHostUnregister(const std::byte* start) {
  return pinned.erase(start) == 1 ? 0 : 1;
}

int cuMemHostGetFlags(unsigned* /*flags*/, const std::byte* address) {
  const auto holds_it = [&](const auto& range) {
    return address >= range.first && address < range.first + range.second;
  };
  return std::ranges::any_of(pinned, holds_it) ? 0 : 1;
}

int cuGetErrorString(int /*error*/, const char** text) {
  *text = "a fake fault";
  return 0;
}

int cuDriverGetVersion(int* version) {
  *version = fake_machine("cuda").value("version", 99'000);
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

int cuDeviceGetName(char* name, int /*size*/, int device) {
  return copy_text(visible_cards()[device]["name"], name);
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
  std::map<int, std::string> keys{{13, "khz"}, {16, "sms"},   {18, "integrated"}, {20, "mode"},
                                  {33, "bus"}, {75, "major"}, {76, "minor"}};
  *value = keys.contains(attribute) ? visible_cards()[device].value(keys[attribute], 0) : 0;
  return 0;
}

int nvmlInit_v2() {
  misbehave_as_told(fake_machine("nvml"));
  return fake_machine("nvml").value("error", 0);
}

int nvmlSystemGetDriverVersion(char* version, unsigned /*size*/) {
  return copy_text(driver_version(), version);
}

int nvmlDeviceGetCount_v2(unsigned* count) {
  *count = static_cast<unsigned>(std::ranges::count_if(all_devices(), std::not_fn(is_instance)));
  return 0;
}

int nvmlDeviceGetHandleByIndex_v2(unsigned index, std::size_t* handle) {
  *handle = index + 1;
  return 0;
}

int nvmlDeviceGetHandleByUUID(const char* uuid, std::size_t* handle) {
  const std::vector<json> devices = all_devices();
  if (std::ranges::any_of(devices, [](const json& device) { return device.value("lost", false); }))
    return kGpuIsLost;
  *handle = std::ranges::find(devices, uuid, uuid_of) - devices.begin() + 1;
  return *handle > devices.size() ? kNotFound : 0;
}

int nvmlDeviceGetUUID(std::size_t device, char* uuid, unsigned /*size*/) {
  return copy_text(uuid_of(device_at(device)), uuid);
}

int nvmlDeviceGetName(std::size_t device, char* name, unsigned /*size*/) {
  return copy_text(device_at(device)["name"], name);
}

int nvmlDeviceGetPciInfo_v3(std::size_t device, unsigned* words) {
  words[4] = device_at(device).value("domain", 0);
  words[5] = device_at(device)["bus"];
  words[6] = 0;
  return 0;
}

int nvmlDeviceGetMigMode(std::size_t device, unsigned* current, unsigned* pending) {
  *current = *pending = device_at(device).contains("instances") ? 1 : 0;
  return 0;
}

int nvmlDeviceGetMaxMigDeviceCount(std::size_t /*device*/, unsigned* count) {
  *count = 7;
  return 0;
}

int nvmlDeviceGetMigDeviceHandleByIndex(std::size_t card, unsigned index, std::size_t* handle) {
  *handle = 0;
  for (const json& device : all_devices()) {
    ++*handle;
    if (device.value("of_card", std::size_t{0}) == card && index-- == 0) return 0;
  }
  return kNotFound;
}

int nvmlDeviceGetPersistenceMode(std::size_t device, int* mode) {
  *mode = device_at(device).value("persistence", 1);
  return 0;
}

int nvmlDeviceGetComputeMode(std::size_t device, int* mode) {
  *mode = device_at(device).value("mode", 0);
  return 0;
}

int nvmlDeviceGetUtilizationRates(std::size_t device, unsigned* gpu_and_memory) {
  gpu_and_memory[0] = gpu_and_memory[1] = device_at(device).value("load", 0);
  return 0;
}

int nvmlDeviceGetMemoryInfo(std::size_t device, std::uint64_t* total_free_used) {
  const json card = device_at(device);
  if (card.value("lost", false)) return kGpuIsLost;
  if (card.value("integrated", 0) != 0) return kNotSupported;
  std::map<int, std::uint64_t> by_pid;
  for (const char* kind : {"compute", "mps", "graphics"}) {
    for (const json& process : card.value(kind, json::array())) by_pid[process[0]] = process[1];
  }
  total_free_used[0] = card["memory"];
  total_free_used[2] = card.value("unlisted", std::uint64_t{0});
  for (const auto& [pid, bytes] : by_pid) total_free_used[2] += bytes;
  total_free_used[1] = total_free_used[0] - total_free_used[2];
  return 0;
}

int nvmlDeviceGetComputeRunningProcesses_v3(std::size_t device, unsigned* count,
                                            std::uint64_t* found) {
  return list_processes(device, "compute", count, found);
}

int nvmlDeviceGetMPSComputeRunningProcesses_v3(std::size_t device, unsigned* count,
                                               std::uint64_t* found) {
  return list_processes(device, "mps", count, found);
}

int nvmlDeviceGetGraphicsRunningProcesses_v3(std::size_t device, unsigned* count,
                                             std::uint64_t* found) {
  return list_processes(device, "graphics", count, found);
}

// A record is a pid, a time, and four loads.
int nvmlDeviceGetProcessUtilization(std::size_t device, std::array<unsigned, 8>* records,
                                    unsigned* count, std::uint64_t /*since*/) {
  *count = 0;
  for (const json& process : device_at(device).value("compute", json::array())) {
    if (process.size() > 2 && process[2] > 0)
      records[(*count)++] = {process[0], 0, 0, 0, process[2]};
  }
  return *count > 0 ? 0 : kNotFound;
}

int nvmlDeviceGetTotalEccErrors(std::size_t device, int type, int /*counter*/,
                                std::uint64_t* count) {
  const json card = device_at(device);
  if (!card.value("has_ecc", true)) return kNotSupported;
  *count = type == 1 ? card.value("ecc_errors", 0U) : 0;
  return 0;
}

int nvmlDeviceGetDeviceHandleFromMigDeviceHandle(std::size_t device, std::size_t* card) {
  *card = device_at(device).value("of_card", std::size_t{0});
  return *card != 0 ? 0 : kNotSupported;
}

int nvmlEventSetCreate(void** set) {
  *set = &xids_past;
  return fake_machine("nvml").value("has_events", true) ? 0 : kNotSupported;
}

int nvmlDeviceRegisterEvents(std::size_t device, std::uint64_t types, void* /*set*/) {
  if (!fake_machine("nvml").value("has_events", true) || types != kXidEvent) return kNotSupported;
  xids_past[device] = device_at(device).value("xids", json::array()).size();
  return 0;
}

// An event is the card, the type, the Xid, and two instance ids.
int nvmlEventSetWait_v2(void* /*set*/, std::uint64_t* event, unsigned milliseconds) {
  for (auto& [device, past] : xids_past) {
    const json xids = device_at(device).value("xids", json::array());
    if (past >= xids.size()) continue;
    std::ranges::copy(std::array<std::uint64_t, 4>{device, kXidEvent, xids[past++], UINT64_MAX},
                      event);
    return 0;
  }
  usleep(milliseconds * 1000);
  return kTimeout;
}

int nvmlDeviceGetP2PStatus(std::size_t one, std::size_t other, int /*capability*/, int* status) {
  *status = device_at(one).value("bridge", -1) == device_at(other).value("bridge", -2) ? 0 : 5;
  return 0;
}
}
// NOLINTEND(readability-identifier-naming)
