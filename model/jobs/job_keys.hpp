// The table of job keys. It drives the job-file reader, the command line's options, `update`,
// `check` and `show`. scripts/update_key_references.py writes the schema, the man page, the
// manual's tables and Python's keywords from it.
#pragma once

#include <array>
#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "gpuherd/model/jobs/key_types.hpp"

namespace gpuherd {

enum class JobSort : std::uint8_t { command, call, steps, kernel };
inline constexpr std::array kJobSorts{JobSort::command, JobSort::call, JobSort::steps,
                                      JobSort::kernel};

// Also the name of the key that says what a job of this sort does.
const char* name_of(JobSort sort);
JobSort sort_of(const JobSpec& job);

struct JobSorts {
  bool commands = false;
  bool calls = false;
  bool steps = false;
  bool kernels = false;

  [[nodiscard]] bool has(JobSort sort) const {
    return std::array{commands, calls, steps, kernels}.at(static_cast<std::size_t>(sort));
  }
};

// Where a job keeps a key's value. The job must be of a sort that the key applies to.
struct KeyMember {
  KeyValue (*get)(const JobSpec& job, const SweepTerms& sweep) = nullptr;
  // At most one of these two is given.
  void (*set)(JobSpec& job, const KeyValue& value) = nullptr;
  void (*set_in_edit)(JobEdit& edit, const KeyValue& value) = nullptr;
};

struct JobKey {
  // What takes a value away again. Where an option takes the word "none", a zero means none too.
  enum class UnsetBy : std::uint8_t { null_or_none, null, nothing };

  std::string_view name;
  KeyType type;
  JobSorts applies_to;
  KeyMember member;
  UnsetBy unset_by = UnsetBy::null_or_none;
  // What --help calls the option's value; empty for a flag. Without it, the key has no option.
  const char* option = nullptr;
  // How `check` and `show` list a value that is not the default. {s} makes a plural.
  std::string_view summary = "{key} {value}";
  bool is_for_pools = false;  // whether Python's Executor takes it
  const char* help = "";
  const char* details = "";  // Markdown, which the manual and the man page add to `help`

  // A term says how a job runs, and not what it does. `update` can change it.
  [[nodiscard]] bool is_term() const {
    return member.set != nullptr || member.set_in_edit != nullptr;
  }
  // "--max-running" for "max_running".
  [[nodiscard]] std::string option_name() const;
};

const std::vector<JobKey>& job_keys();
// Null if there is no such key.
const JobKey* find_key(std::string_view name);
// Throws if there is no such key.
const JobKey& key_named(std::string_view name);
bool takes_key(JobSort sort, std::string_view name);

}  // namespace gpuherd
