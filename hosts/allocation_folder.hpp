#pragma once

#include <cstdint>
#include <optional>
#include <string>

#include "gpuherd/model/places.hpp"

namespace gpuherd {

// The state folder of one Slurm allocation. Its holder leaves marks there, by which a dispatcher on
// a shared file system follows it without asking Slurm.
class AllocationFolder {
 public:
  explicit AllocationFolder(const std::string& path) : state_(path) {}

  [[nodiscard]] const StateFolder& state() const { return state_; }

  // Times are microseconds since 1970; 0 for an allocation without an end.
  void mark_ready(std::int64_t closes_at) const;
  // A job that ends from now on does so because of the allocation.
  void mark_closing() const;
  void mark_ended(const std::string& problem) const;
  void ask_to_leave() const;

  [[nodiscard]] bool is_ready() const { return has("ready"); }
  [[nodiscard]] bool has_ended() const { return has("ended"); }
  [[nodiscard]] bool is_asked_to_leave() const { return has("leave"); }
  [[nodiscard]] std::int64_t closes_at() const { return time_in("ready"); }
  [[nodiscard]] std::int64_t closing_since() const { return time_in("closing"); }
  [[nodiscard]] std::string problem() const { return text_of("ended"); }

  // All but the files that a job has written and that are not in its project yet.
  void remove() const;

 private:
  [[nodiscard]] bool has(const char* mark) const;
  [[nodiscard]] std::string text_of(const char* mark) const;
  [[nodiscard]] std::int64_t time_in(const char* mark) const;

  StateFolder state_;
};

}  // namespace gpuherd
