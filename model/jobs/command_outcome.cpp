#include "gpuherd/model/jobs/command_outcome.hpp"

#include <sys/wait.h>

#include <algorithm>
#include <array>

#include "gpuherd/common/posix/process.hpp"

namespace gpuherd {

// As PyTorch, CUDA and its libraries, CuPy, JAX, TensorFlow, Triton, CTranslate2 and ggml put it.
bool tells_of_full_gpu(std::string_view text) {
  constexpr auto kPhrases = std::to_array<std::string_view>(
      {"CUDA out of memory", "torch.OutOfMemoryError", "CUDA error: out of memory",
       "CUDA_ERROR_OUT_OF_MEMORY", "cudaErrorMemoryAllocation", "_ALLOC_FAILED",
       "Out of memory allocating", "RESOURCE_EXHAUSTED: Out of memory", "OOM when allocating",
       "HIP out of memory", "[CUDA]: out of memory", "CUDA failed with error out of memory",
       "cudaMalloc failed: out of memory"});
  return std::ranges::any_of(
      kPhrases, [&](std::string_view phrase) { return text.find(phrase) != std::string::npos; });
}

Verdict judge_attempt(const std::optional<CommandEnded>& outcome, JobReport& report) {
  using Cause = CommandEnded::Cause;
  if (!outcome || outcome->cause == Cause::interrupted) {
    return {JobState::lost,
            "its keeper process or the machine went down; `gpuherd retry` runs it again"};
  }
  report.finished_at = outcome->finished_at;
  report.warnings.insert(report.warnings.end(), outcome->warnings.begin(), outcome->warnings.end());
  report.command_timed_out = outcome->cause == Cause::timed_out;
  report.result = outcome->result;
  const int status = outcome->wait_status;
  if (WIFSIGNALED(status)) {
    report.signal = WTERMSIG(status);
  } else {
    report.exit_code = WEXITSTATUS(status);
  }
  if (outcome->cause == Cause::own_accord && status == 0) return {JobState::succeeded};
  if (outcome->cause == Cause::cancelled) return {JobState::cancelled};
  report.output_tail = outcome->output_tail;
  std::string reason = outcome->problem.empty() ? describe_exit(status) : outcome->problem;
  if ((outcome->cause != Cause::own_accord && outcome->cause != Cause::init_failed) ||
      (!outcome->log_tells_of_full_gpu && !tells_of_full_gpu(outcome->problem)))
    return {JobState::failed, std::move(reason)};
  return {JobState::failed, kRanOutOfMemory + reason, true};
}

}  // namespace gpuherd
