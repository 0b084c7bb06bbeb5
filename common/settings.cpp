#include "gpuherd/common/settings.hpp"

#include "gpuherd/common/json/reading.hpp"
#include "gpuherd/common/posix/file.hpp"
#include "gpuherd/common/text/encoding.hpp"

namespace gpuherd {
namespace {

Settings read_settings(const JsonValue& root) {
  Settings settings;
  std::vector<std::string> keys;
  const auto take = [&](const char* key, auto& setting, auto read) {
    keys.emplace_back(key);
    if (const JsonValue* value = find_member(root, key)) setting = read(*value);
  };
  const auto read_count = [](const JsonValue& value) {
    return static_cast<std::uint32_t>(read_integer(value, 1, INT32_MAX));
  };
  take("devices", settings.devices, read_words);
  take("jobs_per_device", settings.jobs_per_device, read_count);
  take("device_uuids", settings.device_uuids, read_bool);
  take("ignored_programs", settings.ignored_programs, read_words);
  take("desktop_memory", settings.desktop_memory, read_size);
  take("fsync", settings.fsync, read_bool);
  take("idle_exit", settings.idle_exit, read_duration);
  take("keep_warm", settings.keep_warm, read_duration);
  take("kill_grace", settings.kill_grace, read_duration);
  take("hang_timeout", settings.hang_timeout, read_duration);
  take("probe_timeout", settings.probe_timeout, read_duration);
  take("history_jobs", settings.history_jobs, read_count);
  take("log_size", settings.log_size, read_size);
  take("all_logs_size", settings.all_logs_size, read_size);
  check_keys(root, "the settings", keys);
  return settings;
}

}  // namespace

Settings load_settings(const std::string& path) {
  if (!file_exists(path)) return {};
  const JsonDocument document(path, read_text_file(path, kMiB));
  try {
    return read_settings(document.root());
  } catch (const JsonError& error) {
    throw document.explain(error);
  }
}

}  // namespace gpuherd
