#pragma once

#include <string>
#include <vector>

#include "gpuherd/common/json/reading.hpp"
#include "gpuherd/jobfile/job_file.hpp"
#include "gpuherd/model/jobs/job_edit.hpp"

namespace gpuherd {

// The keys that the command line gives all jobs, over those of their file. Its paths start at the
// current folder, and its dependencies are jobs in the queue.
struct GivenOptions {
  JsonValue keys{.kind = JsonValue::Kind::object};

  // Runs `action`. An error in a key then names the option, since no file has it.
  template <class Action>
  static auto blamed(Action action) {
    try {
      return action();
    } catch (const JsonError& error) {
      throw as_option_error(error);
    }
  }

  static Error as_option_error(const JsonError& error);
};

Submission load_job_file(const std::string& path, const QueueLookup& in_queue,
                         const GivenOptions& options);

// One job, or one sweep, that has been put together from a command line.
Submission expand_job(const JsonValue& job, const GivenOptions& options);

// Gives them to jobs that no sweep has made.
void apply_options(const GivenOptions& options, Submission& submission);

}  // namespace gpuherd
