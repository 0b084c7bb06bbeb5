#pragma once

#include "gpuherd/agent/devices/usage.hpp"
#include "gpuherd/agent/process/keepers.hpp"

namespace gpuherd {

// Moves commands off their GPUs and back, where that can work. Their keepers carry it out.
class Suspender {
 public:
  using BytesOnGpu = std::function<std::uint64_t(const RunningCommand&)>;

  Suspender(const Setup& setup, EventSink& events, Keepers& keepers, BytesOnGpu bytes_on_gpu)
      : setup_(setup), events_(events), keepers_(keepers), bytes_on_gpu_(std::move(bytes_on_gpu)) {}

  void move(const RunningCommand& command, const Move& order, bool has_terminal);
  void on_ended(JobId job) { bytes_leaving_.erase(job); }

 private:
  // These two are empty unless it is known beforehand that it would fail.
  [[nodiscard]] std::string why_not_suspendable(const RunningCommand& command,
                                                bool has_terminal) const;
  [[nodiscard]] std::string why_host_is_short(const RunningCommand& command) const;

  const Setup& setup_;
  EventSink& events_;
  Keepers& keepers_;
  BytesOnGpu bytes_on_gpu_;
  std::map<JobId, std::uint64_t> bytes_leaving_;  // for the host's memory
};

}  // namespace gpuherd
