// Where gpuherd keeps things.
#pragma once

#include <string>
#include <string_view>

#include "gpuherd/model/ids.hpp"

namespace gpuherd {

// One dispatcher's socket, queue and logs.
class StateFolder {
 public:
  explicit StateFolder(const std::string& path);
  // GPUHERD_HOME, or else this user's folder for this host and batch allocation.
  static StateFolder from_environment();

  // Creates what is missing, and closes the folder to other users.
  void prepare() const;
  // Removes what a dispatcher keeps here, and the folder if that leaves it empty.
  void remove() const;

  [[nodiscard]] const std::string& path() const { return path_; }
  [[nodiscard]] std::string socket() const { return path_ + "/socket"; }
  [[nodiscard]] std::string lock() const { return path_ + "/lock"; }
  [[nodiscard]] std::string database() const { return path_ + "/queue.db"; }
  [[nodiscard]] std::string dispatcher_log() const { return path_ + "/dispatcher.log"; }
  [[nodiscard]] std::string keepers() const { return path_ + "/keepers"; }
  [[nodiscard]] std::string keeper_count() const { return path_ + "/keepers.count"; }
  [[nodiscard]] std::string kernel_cache() const { return path_ + "/kernels"; }
  [[nodiscard]] std::string logs() const { return path_ + "/logs"; }
  [[nodiscard]] std::string log_of(JobId job) const { return file_of(job, "log"); }
  [[nodiscard]] std::string end_hook_log_of(JobId job) const { return file_of(job, "on_end.log"); }
  [[nodiscard]] std::string copies() const { return path_ + "/copies"; }
  // The wardens' sockets, and a record of each MPS server.
  [[nodiscard]] std::string mps() const { return path_ + "/mps"; }
  [[nodiscard]] std::string hosts() const { return path_ + "/hosts"; }
  // What is on its way from other hosts, and the jobs that their queues run here.
  [[nodiscard]] std::string incoming() const { return path_ + "/incoming"; }
  [[nodiscard]] std::string guests() const { return path_ + "/guests"; }
  // Each Slurm allocation has a state folder in it.
  [[nodiscard]] std::string allocations() const { return path_ + "/allocations"; }
  // It stays after the job only if it has several lines.
  [[nodiscard]] std::string result_file_of(JobId job) const { return file_of(job, "result.json"); }
  // The folder's own settings.json if it has one, else the user's; it need not exist.
  [[nodiscard]] std::string settings() const;

 private:
  [[nodiscard]] std::string file_of(JobId job, std::string_view ending) const;

  std::string path_;
};

// The arbiter's, which all lie in GPUHERD_ARBITER if that is set.
struct ArbiterPlaces {
  std::string socket = "/run/gpuherd/socket";
  std::string state = "/var/lib/gpuherd";
  std::string settings = "/etc/gpuherd/settings.json";

  static ArbiterPlaces from_environment();
};

// "slurm-1234" inside a job of Slurm, PBS or LSF, and else empty.
std::string batch_allocation();

std::string host_name();

// Of a state folder, a batch's record, or what a host keeps for another's queue.
inline std::string code_store_in(const std::string& folder) {
  return folder + "/code";
}

}  // namespace gpuherd
