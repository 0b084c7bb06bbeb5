#pragma once

#include <string_view>

#include "gpuherd/model/jobs/job.hpp"

namespace gpuherd {

// The value of a job key. Counts are signed, and sizes in bytes are unsigned. The first alternative
// is null, which stands for the key's default.
using KeyValue =
    std::variant<std::monostate, bool, std::int64_t, std::uint64_t, std::chrono::milliseconds,
                 std::string, std::vector<std::string>, EndHook>;

// The terms of a job as its keys, its options or `gpuherd update` give them. What is absent stays
// as it is. Dependencies and variables are added to the job's own.
struct JobEdit {
  struct Term {
    std::string key;
    KeyValue value;

    static auto fields(auto& self) { return std::tie(self.key, self.value); }
  };

  // These keys have members, because the dispatcher resolves them or acts on their change.
  // A zero or an empty value takes the term away.
  std::optional<std::vector<std::string>> devices;
  std::vector<Dependency> after;
  std::vector<Dependency> after_any;
  std::optional<std::int32_t> priority;
  std::optional<std::uint32_t> retries;
  std::optional<std::chrono::milliseconds> timeout;
  std::optional<std::uint32_t> max_running;
  std::optional<std::uint32_t> max_failures;
  std::optional<EndHook> on_end;
  bool on_end_is_per_job = false;
  // All other keys are only copied into the job.
  std::vector<Term> terms;
  Pins pins;  // the dispatcher's, for a new snapshot or image

  // Takes any key that `gpuherd update` takes, as in `set("cpus", 4)`.
  void set(std::string_view key, KeyValue value);

  void apply_to(JobSpec& job) const;
  // An `on_end` for each job takes the place of the sweep's only if all its jobs are named.
  void apply_to(SweepTerms& sweep, bool names_all = true) const;

  // These two look only at `terms`.
  [[nodiscard]] bool has_term(std::string_view key) const;
  [[nodiscard]] bool has_job_id_in(std::string_view key) const;
  // The names in braces in its texts, other than {id}.
  [[nodiscard]] std::vector<std::string> placeholders() const;
  // True if a job with a snapshot is to get a new one.
  [[nodiscard]] bool renews_code() const { return has_term("snapshot") || has_term("cwd"); }
  [[nodiscard]] bool changes_sweeps() const { return max_running || max_failures || on_end; }
  // True if it has a key that no kernel job takes.
  [[nodiscard]] bool changes_processes() const;

  static auto fields(auto& self) {
    return std::tie(self.devices, self.after, self.after_any, self.priority, self.retries,
                    self.timeout, self.max_running, self.max_failures, self.on_end,
                    self.on_end_is_per_job, self.terms, self.pins);
  }
};

}  // namespace gpuherd
