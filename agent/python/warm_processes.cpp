#include "gpuherd/agent/python/warm_processes.hpp"

namespace gpuherd {

WarmProcesses::Beginning WarmProcesses::begin_call(AttemptId attempt, JobId job, const Start& order,
                                                   bool is_alive, Time now) {
  const auto warm = processes_.find(order.reused);
  if (order.reused != AllocationId{} && (warm == processes_.end() || !is_alive))
    return {.refusal = AttemptEnded{attempt, JobState::queued}};
  if (warm == processes_.end()) {
    std::string why = failing_inits_.why_futile(order);
    if (!why.empty()) return {.refusal = AttemptEnded{attempt, JobState::failed, std::move(why)}};
  }
  failing_inits_.on_started(job, order);
  if (warm == processes_.end()) return {.process_since = now};
  const Time since = processes_.extract(warm).mapped().process_since;
  const bool is_stale = since < order.fresh_since;
  return {.needs_new_process = is_stale, .process_since = is_stale ? now : since};
}

void WarmProcesses::end_call(JobId job, const CommandEnded* outcome, Time now) {
  // With less memory taken by others, it may get through.
  const bool init_failed = outcome != nullptr &&
                           outcome->cause == CommandEnded::Cause::init_failed &&
                           !outcome->log_tells_of_full_gpu;
  failing_inits_.on_ended(job, init_failed ? outcome->problem : "", now);
}

}  // namespace gpuherd
