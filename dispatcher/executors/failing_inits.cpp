#include "gpuherd/dispatcher/executors/failing_inits.hpp"

#include <fmt/core.h>

#include "gpuherd/dispatcher/queue/eligibility.hpp"

namespace gpuherd {
namespace {

constexpr std::uint32_t kMostFailures = 3;
constexpr std::size_t kMostRecords = 1024;

}  // namespace

std::string FailingInits::admit(const JobDescription& call, Time fresh_since) {
  const auto& work = std::get<CommandWork>(call.spec.work);
  // A batch submits each of its jobs to a node alone.
  const std::string submission = work.on_behalf_of ? call.spec.group : call.origin->token;
  const std::size_t kind = std::hash<std::string>()(process_terms(work) + submission);
  if (records_.size() >= kMostRecords && !records_.contains(kind))
    std::erase_if(records_, [](const auto& entry) { return entry.second.running.empty(); });

  Record& record = records_[kind];
  if (record.failed_at < fresh_since) record.failures = 0;
  if (record.failures >= kMostFailures && record.may_succeed.empty()) return record.reason;
  record.running.insert(call.id);
  kinds_[call.id] = kind;
  return "";
}

void FailingInits::on_ended(JobId job, const std::string& failure, Time now) {
  const auto kind = kinds_.extract(job);
  if (!kind) return;
  Record& record = records_.at(kind.mapped());
  record.running.erase(job);
  record.may_succeed.erase(job);
  record.failures = failure.empty() ? 0 : record.failures + 1;
  if (failure.empty()) return;
  if (record.failures == kMostFailures) record.may_succeed = record.running;
  record.failed_at = now;
  record.reason =
      fmt::format("was not run, since in {} processes in a row {}", record.failures, failure);
}

}  // namespace gpuherd
