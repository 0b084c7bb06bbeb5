#include "gpuherd/model/settings.hpp"

#include "gpuherd/common/json/reading.hpp"
#include "gpuherd/common/posix/file.hpp"
#include "gpuherd/common/text/encoding.hpp"
#include "gpuherd/common/text/strings.hpp"
#include "gpuherd/common/text/units.hpp"

namespace gpuherd {
namespace {

class SettingsReader {
 public:
  explicit SettingsReader(const JsonValue& root) : root_(root) {}

  void read(Settings& settings) {
    read_shared(settings);
    take("jobs_per_device", settings.jobs_per_device, read_count);
    take("device_uuids", settings.device_uuids, read_bool);
    take("fsync", settings.fsync, read_bool);
    take("peer_copies", settings.peer_copies, read_bool);
    take("idle_exit", settings.idle_exit, read_duration);
    take("keep_warm", settings.keep_warm, read_duration);
    take("kill_grace", settings.kill_grace, read_duration);
    take("hang_timeout", settings.hang_timeout, read_duration);
    take("history_jobs", settings.history_jobs, read_count);
    take("log_size", settings.log_size, read_size);
    take("all_logs_size", settings.all_logs_size, read_size);
    take("least_run", settings.least_run, read_duration);
    take("checkpoint_timeout", settings.checkpoint_timeout, read_duration);
    take("snapshot", settings.snapshot, read_bool);
    take("container_engine", settings.container_engine, read_engine);
    check_keys(root_, "the settings", keys_);
  }

  void read(ArbiterSettings& settings) {
    read_shared(settings);
    take("max_gpus_per_user", settings.max_gpus_per_user, read_count);
    take("weights", settings.weights, read_weights);
    take("half_life", settings.half_life, read_duration);
    take("admins", settings.admins, read_words);
    check_keys(root_, "the arbiter's settings", keys_);
  }

 private:
  static std::uint32_t read_count(const JsonValue& value) {
    return static_cast<std::uint32_t>(read_integer(value, 1, INT32_MAX));
  }

  static std::string read_engine(const JsonValue& value) {
    if (!is_among(read_string(value), {"apptainer", "podman", "docker"}))
      fail_type(value, R"("apptainer", "podman" or "docker")");
    return value.text;
  }

  static std::map<std::string, double> read_weights(const JsonValue& object) {
    if (object.kind != JsonValue::Kind::object)
      fail_type(object, R"(an object such as {"1001": 2})");
    std::map<std::string, double> weights;
    for (const JsonValue& member : object.items) {
      const double weight = weights[member.key] = parse_number(read_word(member)).value_or(0);
      if (weight < 0.001 || weight > 1000) fail_type(member, "a number from 0.001 to 1000");
    }
    return weights;
  }

  void read_shared(Settings& settings) {
    take("devices", settings.devices, read_words);
    take("ignored_programs", settings.ignored_programs, read_words);
    take("desktop_memory", settings.desktop_memory, read_size);
    take("probe_timeout", settings.probe_timeout, read_duration);
    take("shell_idle", settings.shell_idle, read_duration);
    take("enforce_memory", settings.enforce_memory, read_bool);
  }

  void take(const char* key, auto& setting, auto read_value) {
    keys_.emplace_back(key);
    if (const JsonValue* value = find_member(root_, key)) setting = read_value(*value);
  }

  const JsonValue& root_;
  std::vector<std::string> keys_;
};

template <class Loaded>
Loaded load(const std::string& path) {
  Loaded settings;
  if (!file_exists(path)) return settings;
  const JsonDocument document(path, read_text_file(path, kMiB));
  try {
    SettingsReader(document.root()).read(settings);
  } catch (const JsonError& error) {
    throw document.explain(error);
  }
  return settings;
}

}  // namespace

Settings load_settings(const std::string& path) {
  return load<Settings>(path);
}

ArbiterSettings load_arbiter_settings(const std::string& path) {
  return load<ArbiterSettings>(path);
}

}  // namespace gpuherd
