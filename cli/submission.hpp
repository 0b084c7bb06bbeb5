#pragma once

// What `run`, `submit` and `check` were asked to run.

#include "gpuherd/cli/term_options.hpp"
#include "gpuherd/client/queue.hpp"

namespace gpuherd {

// As they were typed.
struct SubmitOptions {
  enum class Form : std::uint8_t { any, one_command };

  explicit SubmitOptions(CommandLine& line, Form form = Form::any);

  [[nodiscard]] bool makes_sweep() const { return each || !globs.empty() || !sweeps.empty(); }

  std::optional<std::string> file;
  std::optional<std::string> lines;
  std::optional<std::vector<std::string>> command;
  std::optional<std::string> call;
  std::optional<std::string> kwargs;
  std::optional<std::string> name;
  std::optional<std::string> each;
  std::vector<std::string> globs;
  std::vector<std::string> sweeps;
  bool held = false;
  bool json = false;
  std::optional<TermOptions> terms;  // made last, for the order in --help
};

// The options override what a job file says. Prints the warnings that the jobs deserve. `queue` is
// asked only for the jobs that they wait for.
Submission read_submission(const SubmitOptions& options, Queue& queue);

// The option --resume, which `check` lacks.
class ResumeOption {
 public:
  explicit ResumeOption(CommandLine& line);

  // Returns the jobs in the queue that are still at work on what it has left out.
  JobRanges apply(Queue& queue, Submission& submission, const SubmitOptions& options) const;

 private:
  bool is_given_ = false;
  std::vector<std::string> assumed_old_;
};

}  // namespace gpuherd
