#pragma once

#include <chrono>
#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "gpuherd/common/limits.hpp"

namespace gpuherd {

// The settings file; docs/reference/settings.md says what each does.
struct Settings {
  std::vector<std::string> devices;
  std::uint32_t jobs_per_device = 16;
  bool device_uuids = false;
  std::vector<std::string> ignored_programs;
  std::uint64_t desktop_memory = kGiB;
  bool fsync = true;
  bool peer_copies = true;
  std::chrono::milliseconds idle_exit = std::chrono::minutes(10);
  std::chrono::milliseconds keep_warm = std::chrono::minutes(1);
  std::chrono::milliseconds kill_grace = std::chrono::seconds(5);
  std::chrono::milliseconds hang_timeout = std::chrono::seconds(10);
  std::chrono::milliseconds probe_timeout = std::chrono::seconds(20);
  std::uint64_t history_jobs = 200'000;
  std::uint64_t log_size = 256 * kMiB;
  std::uint64_t all_logs_size = 16 * kGiB;
  bool enforce_memory = false;
  std::chrono::milliseconds least_run = std::chrono::seconds(30);
  std::chrono::milliseconds checkpoint_timeout = std::chrono::minutes(5);
  std::optional<std::chrono::milliseconds> shell_idle;
  bool snapshot = false;
  std::string container_engine;  // empty for one that is installed
};

// Users go by name or by number.
struct ArbiterSettings : Settings {
  std::uint32_t max_gpus_per_user = kMaxDevices;
  std::map<std::string, double> weights;
  std::chrono::milliseconds half_life = std::chrono::days(7);
  std::vector<std::string> admins;
};

// The defaults if there is no such file.
Settings load_settings(const std::string& path);
ArbiterSettings load_arbiter_settings(const std::string& path);

}  // namespace gpuherd
